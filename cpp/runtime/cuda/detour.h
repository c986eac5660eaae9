// Standing in for libtorch's GPU allocator during a capture. The process has one allocator, so this
// is for the holder of the CaptureLock, and other threads must not be able to tell.
#pragma once

#include "cpp/runtime/cuda/gpu.h"
#include "cpp/runtime/memory.h"

namespace tchk::gpu {

// It passes on what ops ask of an allocator beside memory. What its base class is left with are
// tools that tch does not reach.
//
// None may ever be destroyed: a storage keeps its allocator, to resize with.
class Detour : public compat::AllocatorBase {
 public:
  void* raw_alloc(size_t bytes) override {
    return raw_alloc_with_stream(bytes, c10::cuda::getCurrentCUDAStream());
  }
  bool initialized() override { return true; }
  std::string name() override { return backend_.name(); }
  void cacheInfo(c10::DeviceIndex device, size_t* largest) override {
    *largest = runtime::free_bytes({at::kCUDA, device});
  }
  void enablePeerAccess(c10::DeviceIndex device, c10::DeviceIndex peer) override {
    backend_.enablePeerAccess(device, peer);
  }
  cudaError_t memcpyAsync(void* dst, int dst_device, const void* src, int src_device, size_t bytes,
                          cudaStream_t stream, bool has_peer_access) override {
    return backend_.memcpyAsync(dst, dst_device, src, src_device, bytes, stream, has_peer_access);
  }

 protected:
  compat::GpuAllocator& backend_ = backend_allocator();
};

inline void set_allocator(compat::GpuAllocator& allocator) {
  c10::cuda::CUDACachingAllocator::allocator = &allocator;
  c10::SetAllocator(at::kCUDA, &allocator);
}

}  // namespace tchk::gpu
