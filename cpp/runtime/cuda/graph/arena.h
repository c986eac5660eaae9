// A graph's memory under the cudaMallocAsync backend, which has no pools for graphs.
//
// Left alone, that backend makes each allocation a step of the graph. The memory then does not
// exist until a replay, and freeing it before one, or in a capture that has failed, aborts the
// process. An arena takes real memory from the backend instead, and keeps it for as long as the
// graph lives.
#pragma once

#include <c10/cuda/CUDACachingAllocator.h>

#include <vector>

#include "cpp/runtime/cuda/leases.h"

namespace tchk::gpu {

class Arena {
 public:
  explicit Arena(c10::DeviceIndex device) : stream_(lease_private_stream(device)) {}
  // A block that a tensor still has is freed with that tensor.
  ~Arena();
  Arena(const Arena&) = delete;
  Arena& operator=(const Arena&) = delete;

  // While this lives, the arena serves every stream that is capturing. It is for the holder of the
  // CaptureLock, and outlives the capture.
  class Serving {
   public:
    explicit Serving(Arena& arena);
    ~Serving();
    Serving(const Serving&) = delete;
    Serving& operator=(const Serving&) = delete;
  };

  // The memory is ready once this stream's work is done.
  c10::cuda::CUDAStream stream() const { return stream_.stream; }
  bool holds(const void* address) const;
  // Null unless an arena is serving `stream`.
  static void* allocate(size_t bytes, cudaStream_t stream);
  // For memory that was allocated while an arena was serving. It does nothing for any other.
  static void keep_for_stream(const c10::DataPtr& memory, c10::cuda::CUDAStream stream);

 private:
  void* lend(size_t bytes, cudaStream_t stream);

  LeasedStream stream_;
  std::vector<void*> addresses_;
};

}  // namespace tchk::gpu
