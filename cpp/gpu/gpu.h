// Shared by the files that implement cpp/runtime.h over libtorch's CUDA libraries.
#pragma once

#include <c10/cuda/CUDAStream.h>

#include <functional>

#include "cpp/runtime.h"

namespace tchk::gpu {

// Throws unless `code` names a GPU that exists, and readies libtorch's CUDA state.
c10::DeviceIndex require_gpu(int64_t code);

bool is_capturing(cudaStream_t stream);
EventPtr record_event(c10::cuda::CUDAStream stream, bool timed);
void wait_for_event(c10::cuda::CUDAStream stream, const Event& event);

// Marks this thread as capturing a graph. Captures take turns, because libtorch's random
// generators and allocator each keep one capture state for the process.
class CaptureTurn {
 public:
  CaptureTurn();
  ~CaptureTurn();
  CaptureTurn(const CaptureTurn&) = delete;
  CaptureTurn& operator=(const CaptureTurn&) = delete;

  static bool held_by_this_thread();
};

// Runs `cleanup` now, or when the capture under way on any thread ends. Waiting for a whole
// device, which freeing memory does, would invalidate that capture.
void outside_capture(std::function<void()> cleanup);

}  // namespace tchk::gpu
