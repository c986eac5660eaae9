// Signs that replays will not do what more runs of the captured code would. One run cannot prove
// much, so most signs bring a warning. Only the ops with which an optimizer starts bring an error.
#pragma once

#include <array>
#include <unordered_map>

#include "cpp/runtime/observer.h"

namespace tchk::gpu {

class Hazards {
 public:
  void before(const ObservedOp& op);
  void after(const ObservedOp& op);

  // Returns that error, or else gives the warnings, each once in a process. `outputs` are
  // the storages that were made in the capture and outlive it.
  std::optional<std::string> judge(const std::vector<c10::Storage>& outputs) const;

 private:
  // What a tensor has been seen to be, from least to most suspect.
  enum class Role { kZeros, kInUse, kUpdatesParameter, kOptimizerState };
  struct Suspect {
    WeakStorage storage;
    Role role;
  };

  using Shapes = std::vector<std::pair<const c10::StorageImpl*, std::vector<int64_t>>>;

  void suspect(const Tensor& t, Role role);

  std::unordered_map<const c10::StorageImpl*, Suspect> suspects_;
  // The zeros that have decayed since a parameter was last updated.
  Shapes decayed_;
  // The latest comes first.
  std::array<std::string, 2> recent_ops_;
  bool steps_adam_ = false;
  std::string uncaptured_op_;
  std::string op_that_drew_on_cpu_;
};

}  // namespace tchk::gpu
