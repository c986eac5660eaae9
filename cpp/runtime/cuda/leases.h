// Streams that have one owner at a time. libtorch's pool hands the same 32 to everyone, so one
// thread's work could land in another's capture.
#pragma once

#include <c10/cuda/CUDAStream.h>

#include <memory>

namespace tchk::gpu {

struct LeasedStream {
  c10::cuda::CUDAStream stream;
  // No one else is given the stream while a copy of this lives. Null if the stream is not ours.
  std::shared_ptr<void> lease;
};

// A priority out of range is taken as the nearest in range.
LeasedStream lease_stream(c10::DeviceIndex device, int priority);
// One that the program has never had. The allocators record events on any stream that has used a
// tensor, when that is freed, and must not do so on one that is capturing.
LeasedStream lease_private_stream(c10::DeviceIndex device);
LeasedStream share_lease(c10::cuda::CUDAStream stream);

}  // namespace tchk::gpu
