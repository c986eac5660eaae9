// The plans that have come before, with their schedules, and the graphs of those that are worth
// one.
#pragma once

#include <mutex>
#include <unordered_map>

#include "cpp/deferred/binding.h"
#include "cpp/deferred/fusion.h"
#include "cpp/deferred/limits.h"
#include "cpp/deferred/plan_graph.h"

namespace tchk::deferred {

// Only one thread ever replays from it, since the graphs use that thread's cuBLAS workspace. Any
// may clear it.
class PlanCache {
 public:
  PlanCache();
  ~PlanCache();
  PlanCache(const PlanCache&) = delete;
  PlanCache& operator=(const PlanCache&) = delete;

  struct Launched {
    size_t fused_nodes = 0;
    bool is_replay = false;
  };
  // Launches a sealed plan in the best way that it has earned so far. `park` first gets the sets of
  // nodes that are left out. Into a user's graph, the steps go one by one.
  Launched launch(Plan& plan, bool is_captured,
                  c10::function_ref<void(const std::vector<std::vector<uint32_t>>&)> park);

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
    Fusion fusion = {};
    std::vector<Candidate> candidates = {};
    uint64_t last_use = 0;
  };

  Entry& entry_for(const Plan& plan);
  // If it has no graph and has not earned one now, this only takes note.
  bool replay(Plan& plan, Entry& entry);
  Candidate& candidate_for(const Plan& plan, std::vector<Candidate>& candidates);
  void capture(const Plan& plan, const Steps& steps, Candidate& candidate);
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
