// libtorch's profiler, which tch does not bind.
#pragma once

#include <ATen/record_function.h>

#include <string>

namespace tchk {

// Records this thread's ops, the backward passes that it starts, and all work on the GPUs. The
// process has one at a time, and it ends on the thread that began it.
class Profiler {
 public:
  Profiler();
  // Discards a recording that was not saved.
  ~Profiler();
  Profiler(const Profiler&) = delete;
  Profiler& operator=(const Profiler&) = delete;

  // Waits for the GPUs, stops recording, and writes a Chrome trace.
  void save(const std::string& path);

 private:
  // `fuse` switches them off.
  at::RecordFunctionGuard callbacks_{true};
  bool is_recording_ = false;
};

}  // namespace tchk
