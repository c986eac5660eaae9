#include "cpp/runtime/memory.h"
#include "cpp/runtime/cuda/contexts.h"
#include "cpp/runtime/cuda/gpu.h"
#include "cpp/runtime/cuda/unpin.h"
#include "cpp/runtime/devices.h"

namespace tchk::runtime {
namespace {

constexpr auto kAllPools = static_cast<size_t>(compat::StatType::AGGREGATE);

auto stats_of(c10::Device device) {
  const c10::DeviceIndex index = gpu::require_gpu(device);
  return gpu::backend_allocator().getDeviceStats(index);
}

}  // namespace

uint64_t allocated_bytes(c10::Device device) {
  return stats_of(device).allocated_bytes[kAllPools].current;
}

uint64_t reserved_bytes(c10::Device device) {
  return stats_of(device).reserved_bytes[kAllPools].current;
}

uint64_t free_bytes(c10::Device device) {
  const c10::cuda::CUDAGuard guard(gpu::require_gpu(device));
  size_t free = 0, total = 0;
  C10_CUDA_CHECK(cudaMemGetInfo(&free, &total));
  return free;
}

uint64_t peak_bytes(c10::Device device) { return stats_of(device).allocated_bytes[kAllPools].peak; }

void reset_peak(c10::Device device) {
  const c10::DeviceIndex index = gpu::require_gpu(device);
  gpu::backend_allocator().resetPeakStats(index);
}

void empty_cache() {
  if (!is_available()) return;
  gpu::outside_capture([] {
    // This waits first. Left to the calls below, the wait would hold every other thread's up.
    gpu::wait_and_free_retired();
    const gpu::AnyContext context;
    gpu::backend_allocator().emptyCache();
    compat::empty_pinned_cache();
  });
}

}  // namespace tchk::runtime
