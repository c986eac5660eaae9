// Signs that replays will not do what more runs of the captured code would.
#pragma once

#include <unordered_map>

#include "cpp/runtime/cuda/graph/other_threads.h"

namespace tchk::gpu {

class Hazards {
 public:
  void before(const ObservedOp& op, const std::optional<Invocation>& call);
  void after(const ObservedOp& op);

  // Why replays would certainly be wrong. A mere suspicion brings a warning, once in a process.
  // `outputs` are the storages that were made in the capture and outlive it.
  std::optional<std::string> judge(const std::vector<c10::Storage>& outputs) const;

  OtherThreads other_threads;

 private:
  // What a tensor has been seen to be, from least to most suspect.
  enum class Role { kZeros, kInUse, kUpdatesParameter, kOptimizerState };
  struct Suspect {
    WeakStorage storage;
    Role role;
  };

  using Shapes = std::vector<std::pair<const c10::StorageImpl*, std::vector<int64_t>>>;

  void watch_for_optimizer(const ObservedOp& op);
  void suspect(const Tensor& t, Role role);

  std::unordered_map<const c10::StorageImpl*, Suspect> suspects_;
  // The zeros that have decayed since a parameter was last updated.
  Shapes decayed_;
  // How many of the three ops with which tch's Adam ends a step have just come.
  int adam_ops_ = 0;
  bool steps_adam_ = false;
  std::string uncaptured_op_;
  std::string op_that_drew_on_cpu_;
};

}  // namespace tchk::gpu
