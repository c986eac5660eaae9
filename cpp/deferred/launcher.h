// Hands a plan's ops to aten's kernels and ours, one by one.
#pragma once

#include "cpp/deferred/plan.h"

namespace tchk::deferred {

// The memory that stands for a buffer.
struct Memory {
  c10::Storage storage;
  // Which byte of the buffer its first is.
  int64_t origin = 0;
};

class Launcher {
 public:
  // Each input needs its memory before it is used. A result gets its own from the op that makes it.
  explicit Launcher(const Plan& plan) : memory(plan.buffers.size()), plan_(plan) {}

  // Launches a node on the current stream. `on_last_use` is then told of each buffer that no later
  // node uses, once or more.
  void launch(uint32_t node, c10::function_ref<void(uint32_t buffer)> on_last_use);

  std::vector<Memory> memory;

 private:
  void push_arguments(const Node& node);
  c10::Storage storage_of_result(const Signature::Made& made);

  const Plan& plan_;
  torch::jit::Stack stack_;
};

// Launches a sealed plan, frees each buffer after its last use, and gives the results that are
// wanted their memory. If an op throws, no later one is launched. The results that only earlier
// nodes wrote have their memory then.
void launch_one_by_one(Plan& plan);

// Gives a result that is wanted its memory.
void deliver(Buffer& result, c10::DataPtr memory);

}  // namespace tchk::deferred
