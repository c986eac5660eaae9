// Shared by the files that implement cpp/runtime/ over libtorch's CUDA libraries.
#pragma once

#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAGuard.h>
#include <c10/cuda/CUDAStream.h>

#include <functional>

#include "cpp/compat.h"
#include "cpp/runtime/stream.h"

namespace tchk::gpu {

// Throws unless `device` is a GPU, and readies libtorch's CUDA state.
c10::DeviceIndex require_gpu(c10::Device device);

inline int attribute_of(c10::Device device, cudaDeviceAttr which) {
  int value = 0;
  C10_CUDA_CHECK(cudaDeviceGetAttribute(&value, which, device.index()));
  return value;
}

// Whether CUDA has been used, and so whether asking about streams is free.
bool is_cuda_in_use();

// libtorch's own allocator, even while a graph's arena stands in for it. CUDA must have started.
compat::GpuAllocator& backend_allocator();

bool is_capturing(c10::cuda::CUDAStream stream);
EventPtr record_event(c10::cuda::CUDAStream stream, bool timed);
void wait_for_event(c10::cuda::CUDAStream stream, const Event& event);

// Marks this thread as capturing a graph. Captures take turns, because each has its own
// random state, and perhaps its own allocator, stand in for those of the process.
class CaptureLock {
 public:
  CaptureLock();
  // Never waits for another capture, and not long for anything else. It may be refused.
  explicit CaptureLock(std::try_to_lock_t);
  ~CaptureLock();
  CaptureLock(const CaptureLock&) = delete;
  CaptureLock& operator=(const CaptureLock&) = delete;

  explicit operator bool() const { return is_granted_; }
  static bool held_by_this_thread();

 private:
  bool is_held_ = true, is_granted_ = true;
};

// Work that frees something. It may wait for a whole device, which would invalidate a capture on
// any thread. Its errors are dropped, and it is skipped once the process is exiting.
using Cleanup = std::function<void()>;

// Runs `cleanup` now, or when the capture under way ends.
void outside_capture(Cleanup cleanup);
// Runs `cleanup` now, or not at all.
void unless_capturing(const Cleanup& cleanup);

}  // namespace tchk::gpu
