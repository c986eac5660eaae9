// Hands a plan's steps to aten's kernels and ours, one by one.
#pragma once

#include "cpp/deferred/compiler.h"

namespace tchk::deferred {

// The memory that stands for a buffer.
struct Memory {
  // Room for an input's touched bytes, or for a result. It is aligned as the buffer is, and so
  // takes the same path through a kernel.
  static Memory like(const Buffer& buffer, c10::Device device);

  c10::Storage storage;
  // Which byte of the buffer its first is.
  int64_t origin = 0;
};

class Launcher {
 public:
  // Each input needs its memory before it is used. A result gets its own from the step that makes
  // it, or from the first that uses it if none does.
  explicit Launcher(const Plan& plan) : memory(plan.buffers.size()), plan_(plan) {}

  // On the current stream.
  void launch(Step step);
  // Also tells `on_last_use` of each buffer that no later step uses, once or more. `done` counts
  // the steps that have been launched.
  void launch(const Steps& steps, size_t& done, c10::function_ref<void(uint32_t)> on_last_use);
  const Memory& memory_of(uint32_t buffer);

  std::vector<Memory> memory;
  // Whether each group is compared with aten's ops first, which throws if they differ.
  bool verifies = false;

 private:
  void launch_node(const Node& node);
  void launch_group(const Group& group);
  void push_arguments(const Node& node);
  c10::Storage storage_of_result(const Signature::Made& made);

  const Plan& plan_;
  torch::jit::Stack stack_;
};

// Launches the steps of a sealed plan, frees each buffer after its last use, and gives the results
// that are wanted their memory. If a step throws, no later one is launched. The results that only
// earlier steps wrote have their memory then.
void launch_one_by_one(Plan& plan, const Steps& steps);

// Gives a result that is wanted its memory.
void deliver(Buffer& result, c10::DataPtr memory);

}  // namespace tchk::deferred
