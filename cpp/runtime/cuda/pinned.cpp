#include <cuda.h>
#include <sys/mman.h>

#include <mutex>

#include "cpp/runtime/cuda/contexts.h"
#include "cpp/runtime/cuda/exit.h"
#include "cpp/runtime/cuda/gpu.h"
#include "cpp/runtime/cuda/unpin.h"
#include "cpp/runtime/error.h"
#include "cpp/runtime/host_memory.h"

namespace tchk::runtime {
namespace {

// A GPU that is never idle would let retired memory pile up, so pinning more waits to free it.
constexpr size_t kMaxRetiredBytes = size_t{1} << 30;

// Null unless we pinned the memory in place.
gpu::Registration* registration_of(const c10::DataPtr& memory) {
  return memory.cast_context<gpu::Registration>(gpu::release_registration);
}

// For memory that other code may have pinned.
void* ask_driver(void* first, size_t bytes) {
  const gpu::AnyContext context;
  if (!context.exists()) return nullptr;
  cudaPointerAttributes found;
  if (cudaPointerGetAttributes(&found, first) != cudaSuccess) {
    cudaGetLastError();
    return nullptr;
  }
  if (found.type != cudaMemoryTypeHost) return nullptr;

  // The runtime API cannot tell how far a pinned range goes, or whether it is writable.
  static auto* const get_attributes =
      gpu::driver_function<decltype(cuPointerGetAttributes)>("cuPointerGetAttributes");
  CUdeviceptr start = 0;
  size_t size = 0;
  unsigned access = 0;
  CUpointer_attribute asked[] = {CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
                                 CU_POINTER_ATTRIBUTE_RANGE_SIZE,
                                 CU_POINTER_ATTRIBUTE_ACCESS_FLAGS};
  void* answers[] = {&start, &size, &access};
  const auto mapped = reinterpret_cast<CUdeviceptr>(found.devicePointer);
  const bool whole = get_attributes(std::size(asked), asked, answers, mapped) == CUDA_SUCCESS &&
                     start <= mapped && mapped + bytes <= start + size;
  return whole && access == CU_POINTER_ATTRIBUTE_ACCESS_FLAG_READWRITE ? found.devicePointer
                                                                       : nullptr;
}

void* mapped_storage(const c10::Storage& storage) {
  const c10::DataPtr& memory = storage.data_ptr();
  if (!memory) return nullptr;
  if (const auto* ours = registration_of(memory)) return ours->mapped;
  // libtorch's pinned blocks have one address on both sides.
  if (storage.allocator() == compat::pinned_allocator()) return memory.get();
  return ask_driver(memory.get(), storage.nbytes());
}

}  // namespace

// Fresh pages are zero already, and start on a GPU line, which PCIe rewards.
c10::DataPtr allocate_zeros(size_t bytes) {
  if (bytes == 0) return {nullptr, at::kCPU};
  void* pages = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (pages == MAP_FAILED) fail(Fault::kOutOfMemory, "the host cannot allocate ", bytes, " bytes");
  // Only a hint. Huge pages are quicker to pin.
  madvise(pages, bytes, MADV_HUGEPAGE);
  return c10::InefficientStdFunctionContext::makeDataPtr(
      pages, [bytes](void* mapped) { munmap(mapped, bytes); }, at::kCPU);
}

void* mapped_address(const Tensor& host) {
  auto* base = static_cast<char*>(mapped_storage(host.storage()));
  return base ? base + host.storage_offset() * host.element_size() : nullptr;
}

bool is_borrowed(const c10::Storage& storage) {
  const auto* ours = registration_of(storage.data_ptr());
  return ours ? !ours->owner : storage.data_ptr().get_context() == nullptr;
}

void unpin_in_background(const c10::Storage& storage) {
  if (auto* ours = registration_of(storage.data_ptr())) ours->is_always_retired = true;
}

void pin(const Tensor& host) {
  const c10::Storage& storage = host.storage();
  const auto is_settled = [&] { return storage.nbytes() == 0 || mapped_storage(storage); };
  if (is_settled()) return;
  if (gpu::retired_bytes() > kMaxRetiredBytes) gpu::outside_capture(gpu::wait_and_free_retired);
  // Two threads may hold views of one storage.
  static std::mutex pinning;
  const std::lock_guard lock(pinning);
  if (is_settled()) return;

  // This resolves copy-on-write, and so may move the storage.
  c10::DataPtr& memory = storage.mutable_data_ptr();
  void* data = memory.get();
  void* mapped = nullptr;
  const gpu::AnyContext context;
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
  gpu::register_exit_handler();
  auto* registration = new gpu::Registration{data, mapped, storage.nbytes(), memory.move_context()};
  storage.set_data_ptr_noswap({data, registration, gpu::release_registration, at::kCPU});
}

}  // namespace tchk::runtime
