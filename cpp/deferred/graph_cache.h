// The plans that have come before, and the graphs of those that are worth one.
#pragma once

#include <mutex>
#include <unordered_map>

#include "cpp/deferred/binding.h"
#include "cpp/deferred/limits.h"
#include "cpp/deferred/plan_graph.h"

namespace tchk::deferred {

// Only one thread ever replays from it, since the graphs use that thread's cuBLAS workspace. Any
// may clear it.
class GraphCache {
 public:
  GraphCache();
  ~GraphCache();
  GraphCache(const GraphCache&) = delete;
  GraphCache& operator=(const GraphCache&) = delete;

  // Replays a sealed plan if it has a graph, or has earned one now. If not, it only takes note.
  bool replay(Plan& plan);

  size_t graph_count() const;
  void set_max_graphs(size_t max_graphs);
  void clear();
  // Those of all threads.
  static void clear_all();

  struct Totals {
    uint64_t captures, failed_captures;
  };
  static Totals totals();

 private:
  struct Candidate {
    Binding binding;
    std::unique_ptr<PlanGraph> graph = nullptr;
    // Since `first_use`, and how many of them it takes to earn a capture.
    uint32_t sightings = 0;
    uint32_t needed = limits::kSightingsBeforeCapture;
    uint64_t first_use = 0, last_use = 0;
  };
  struct Entry {
    Key key;
    std::vector<Candidate> candidates;
    uint64_t last_use = 0;
  };

  Entry& entry_for(const Plan& plan);
  Candidate& candidate_for(const Plan& plan);
  void capture(const Plan& plan, Candidate& candidate);
  void drop_outgrown();
  // Evicts the least recent graph if there are too many, unless it is in use since `since`.
  bool make_room(uint64_t since);
  std::vector<Candidate*> with_graphs() const;

  mutable std::mutex mutex_;
  ska::flat_hash_map<uint64_t, std::unique_ptr<Entry>> by_hash_;
  std::unordered_map<c10::Stream, std::unique_ptr<ReplayPool>> pools_;
  size_t max_graphs_ = limits::kDefaultMaxGraphs;
  uint64_t uses_ = 0;
};

}  // namespace tchk::deferred
