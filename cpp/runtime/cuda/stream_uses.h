// Telling libtorch's allocator which streams use a block, so that it is not reused under their
// work.
#pragma once

#include <c10/core/Storage.h>
#include <c10/cuda/CUDAStream.h>

namespace tchk::gpu {

// Keeps GPU memory, once it is freed, from being reused before `stream` is done with it.
void keep_for_stream(const c10::Storage& storage, c10::cuda::CUDAStream stream);
// The same with no regard to DeferredUses, for the allocator's own calls.
void record_use(const c10::DataPtr& memory, c10::cuda::CUDAStream stream);

// The native allocator takes every use that it hears of during a capture for a part of that
// capture, and then frees the block without waiting for it. So while this lives, memory that other
// streams use is held, and the allocator hears of those uses afterwards.
//
// It is for the holder of the CaptureLock, and outlives the capture.
class DeferredUses {
 public:
  DeferredUses();
  ~DeferredUses();
  DeferredUses(const DeferredUses&) = delete;
  DeferredUses& operator=(const DeferredUses&) = delete;
};

}  // namespace tchk::gpu
