#include <ATen/core/CachingHostAllocator.h>
#include <c10/cuda/CUDAGuard.h>
#include <cuda.h>

#include <mutex>

#include "cpp/gpu/gpu.h"

namespace tchk::runtime {
namespace {

// The context of a storage that we pinned in place.
struct Registration {
  void* host;
  void* mapped;
  // Frees the memory.
  std::unique_ptr<void, c10::DeleterFnPtr> owner;
};

void release_registration(void* context) {
  gpu::outside_capture([context] {
    const std::unique_ptr<Registration> registration(static_cast<Registration*>(context));
    // Any stream of any GPU may still be copying to or from this memory.
    for (c10::DeviceIndex device = 0; device < c10::cuda::device_count(); ++device) {
      if (!c10::cuda::hasPrimaryContext(device)) continue;
      const c10::cuda::CUDAGuard guard(device);
      cudaDeviceSynchronize();
    }
    if (cudaHostUnregister(registration->host) != cudaSuccess) cudaGetLastError();
  });
}

// The runtime API cannot tell how far a pinned range goes, or whether it is writable.
auto driver_pointer_attributes() {
  static const auto function = [] {
    void* found = nullptr;
    C10_CUDA_CHECK(cudaGetDriverEntryPointByVersion("cuPointerGetAttributes", &found, 12000,
                                                    cudaEnableDefault, nullptr));
    return reinterpret_cast<decltype(&cuPointerGetAttributes)>(found);
  }();
  return function;
}

// For memory that other code may have pinned.
void* ask_driver(void* first, size_t bytes) {
  cudaPointerAttributes found;
  if (cudaPointerGetAttributes(&found, first) != cudaSuccess) {
    cudaGetLastError();
    return nullptr;
  }
  if (found.type != cudaMemoryTypeHost) return nullptr;

  CUdeviceptr start = 0;
  size_t size = 0;
  unsigned access = 0;
  CUpointer_attribute asked[] = {CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
                                 CU_POINTER_ATTRIBUTE_RANGE_SIZE,
                                 CU_POINTER_ATTRIBUTE_ACCESS_FLAGS};
  void* answers[] = {&start, &size, &access};
  const auto mapped = reinterpret_cast<CUdeviceptr>(found.devicePointer);
  const bool whole =
      driver_pointer_attributes()(std::size(asked), asked, answers, mapped) == CUDA_SUCCESS &&
      start <= mapped && mapped + bytes <= start + size;
  return whole && access == CU_POINTER_ATTRIBUTE_ACCESS_FLAG_READWRITE ? found.devicePointer
                                                                       : nullptr;
}

void* mapped_storage(const c10::Storage& storage) {
  const c10::DataPtr& memory = storage.data_ptr();
  if (!memory) return nullptr;
  if (const auto* ours = memory.cast_context<Registration>(release_registration)) {
    return ours->mapped;
  }
  // libtorch's pinned blocks have one address on both sides.
  if (storage.allocator() == at::getHostAllocator(at::kCUDA)) return memory.get();
  return ask_driver(memory.get(), storage.nbytes());
}

}  // namespace

void* mapped_address(const Tensor& host) {
  auto* base = static_cast<char*>(mapped_storage(host.storage()));
  return base ? base + host.storage_offset() * host.element_size() : nullptr;
}

void pin(const Tensor& host) {
  const c10::Storage& storage = host.storage();
  const auto is_settled = [&] { return storage.nbytes() == 0 || mapped_storage(storage); };
  if (is_settled()) return;
  // Two threads may hold views of one storage.
  static std::mutex pinning;
  const std::lock_guard lock(pinning);
  if (is_settled()) return;

  // This resolves copy-on-write, and so may move the storage.
  c10::DataPtr& memory = storage.mutable_data_ptr();
  void* data = memory.get();
  void* mapped = nullptr;
  cudaError_t error =
      cudaHostRegister(data, storage.nbytes(), cudaHostRegisterPortable | cudaHostRegisterMapped);
  if (error == cudaSuccess && (error = cudaHostGetDevicePointer(&mapped, data, 0)) != cudaSuccess) {
    cudaHostUnregister(data);
  }
  if (error != cudaSuccess) {
    // Left in place, the failure would be reported by libtorch's next launch.
    cudaGetLastError();
    fail(Fault::kPinRefused, "CUDA refused to pin the tensor's ", storage.nbytes(), " bytes (",
         cudaGetErrorString(error), "); they must be ordinary writable memory, no part of which ",
         "is pinned already");
  }
  auto* registration = new Registration{data, mapped, memory.move_context()};
  storage.set_data_ptr_noswap({data, registration, release_registration, at::kCPU});
}

}  // namespace tchk::runtime
