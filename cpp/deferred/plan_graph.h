// A plan as a CUDA graph, which has one address for each buffer.
//
//   fixed input    read and written where it lies; it must lie there in each replay
//   moving input   copied into the pool before the graph, and what was written is copied back
//   result         made in the pool, and copied to memory of its own if the program wants it
//
// So no tensor of the program ever lies in the pool, and all graphs can share it.
#pragma once

#include "cpp/deferred/compiler.h"
#include "cpp/runtime/replay.h"

namespace tchk::deferred {

class PlanGraph {
 public:
  // `moves` has a flag for each buffer of the sealed plan. As ReplayPool::capture, it may be null
  // or throw. It changes no tensor.
  static std::unique_ptr<PlanGraph> capture(const Plan& plan, const Steps& steps,
                                            const std::vector<bool>& moves, ReplayPool& pool,
                                            c10::function_ref<void()> drop_outgrown);

  // Has the effect of `launch_one_by_one`, for a plan with the same key and fixed inputs. False,
  // with nothing done, if there is no memory for all results at once.
  bool replay(Plan& plan) const;
  bool is_outgrown() const { return graph_->is_outgrown(); }

 private:
  // Where in the pool a buffer's `touched` bytes start.
  struct Place {
    uint32_t buffer;
    char* address;
  };

  void record(const Plan& plan, const Steps& steps, const std::vector<bool>& moves);

  std::unique_ptr<Replay> graph_;
  std::vector<Place> inputs_, results_;
};

}  // namespace tchk::deferred
