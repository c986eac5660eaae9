// The memory of one graph.
#pragma once

#include <functional>
#include <optional>

#include "cpp/compat.h"
#include "cpp/runtime/cuda/graph/arena.h"
#include "cpp/runtime/stream.h"

namespace tchk::gpu {

class Pool {
 public:
  explicit Pool(c10::DeviceIndex device);
  ~Pool();

  // Gives back the memory of pools that have ended. libtorch keeps it until its caches are emptied,
  // which a capture that runs out of memory cannot do. Only the holder of the CaptureLock may call
  // it.
  static void reclaim();

  compat::PoolId id() const { return id_; }
  // The graph is captured on this.
  c10::cuda::CUDAStream stream() const { return stream_.stream; }
  // Null under an allocator that has pools of its own.
  Arena* arena() { return arena_ ? &*arena_ : nullptr; }
  // A test of whether a storage's address is in the pool as it is now.
  std::function<bool(const void*)> contents() const;

  // Work that uses the pool comes between these two, which order it after all earlier such work.
  void begin_use(c10::cuda::CUDAStream stream);
  EventPtr end_use(c10::cuda::CUDAStream stream);

 private:
  compat::PoolId id_;
  LeasedStream stream_;
  std::optional<Arena> arena_;
  EventPtr last_use_;
  cudaStream_t last_stream_ = nullptr;
};

}  // namespace tchk::gpu
