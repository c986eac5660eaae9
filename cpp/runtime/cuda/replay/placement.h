// Where the memory lies that this thread allocates while it captures for a ReplayPool.
//
// libtorch's own pools for graphs keep each block that they have ever needed, so rising shapes fill
// the GPU, and each allocator backend has other rules for them.
#pragma once

#include <c10/core/Storage.h>
#include <c10/cuda/CUDAStream.h>

#include <unordered_map>

#include "cpp/runtime/cuda/replay/first_fit.h"

namespace tchk::gpu {

// It serves the thread that made it, which holds the CaptureLock.
class Placement {
 public:
  // Serves from `memory`, which may be null. What has no room there is libtorch's, from the cache
  // of `stream`, so that the layout shows how much is needed.
  Placement(c10::cuda::CUDAStream stream, const c10::Storage& memory);
  ~Placement();
  Placement(const Placement&) = delete;
  Placement& operator=(const Placement&) = delete;

  const FirstFit& layout() const { return layout_; }
  // Whether any part of `memory` has not been freed.
  bool is_memory_in_use() const;

  c10::DataPtr allocate(size_t bytes);
  // False if the allocation is not one of its own.
  bool free(void* address);

 private:
  struct Allocation {
    size_t offset;
    bool is_in_memory;
  };

  c10::cuda::CUDAStream stream_;
  c10::Storage memory_;
  FirstFit layout_;
  std::unordered_map<void*, Allocation> allocations_;
};

}  // namespace tchk::gpu
