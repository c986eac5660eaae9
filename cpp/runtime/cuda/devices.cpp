#include "cpp/runtime/devices.h"

#include <ATen/cuda/CUDAGraph.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAGuard.h>

#include "cpp/runtime/cuda/gpu.h"
#include "cpp/runtime/error.h"
#include "cuda/core/gpu.h"

namespace tchk {
namespace {

// A linker drops a library from which nothing is used, and libtorch then sees no GPU.
[[gnu::constructor]] void keep_libtorch_cuda_linked() {
  [[maybe_unused]] volatile auto used = &at::cuda::graph_pool_handle;
}

std::atomic<bool> cuda_in_use = false;

void start_cuda() {
  compat::init_cuda();
  cuda_in_use.store(true, std::memory_order_relaxed);
}

}  // namespace

c10::DeviceIndex gpu::require_gpu(c10::Device device) {
  if (!device.is_cuda()) {
    fail(Fault::kCudaUnavailable, "`device` must be a CUDA device, but is the CPU");
  }
  start_cuda();
  return device.index();
}

bool gpu::is_cuda_in_use() { return cuda_in_use.load(std::memory_order_relaxed); }

compat::GpuAllocator& gpu::backend_allocator() {
  static auto* const backend = c10::cuda::CUDACachingAllocator::get();
  return *backend;
}

namespace runtime {

bool is_available() { return c10::cuda::device_count() > 0; }

bool has_kernels(c10::Device device) {
  if (!device.is_cuda()) return false;
  enum Answer : int8_t { kUnknown, kYes, kNo };
  static std::atomic<Answer> answers[C10_COMPILE_TIME_MAX_GPUS];
  std::atomic<Answer>& answer = answers[device.index()];
  if (answer.load() == kUnknown) {
    start_cuda();
    const c10::cuda::CUDAGuard guard(device);
    const kernels::Status status = kernels::probe_device_code();
    // Running out of memory says nothing about the next try.
    if (status.code == cudaErrorMemoryAllocation) return false;
    answer.store(status.ok() ? kYes : kNo);
  }
  return answer.load() == kYes;
}

}  // namespace runtime
}  // namespace tchk
