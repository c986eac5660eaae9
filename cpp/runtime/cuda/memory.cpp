#include <ATen/core/CachingHostAllocator.h>
#include <c10/cuda/CUDACachingAllocator.h>

#include "cpp/runtime/cuda/contexts.h"
#include "cpp/runtime/cuda/gpu.h"
#include "cpp/runtime/cuda/unpin.h"

namespace tchk::runtime {
namespace {

auto allocation_stat(c10::Device device) {
  constexpr auto kAllPools = static_cast<size_t>(c10::CachingAllocator::StatType::AGGREGATE);
  return c10::cuda::CUDACachingAllocator::getDeviceStats(gpu::require_gpu(device))
      .allocated_bytes[kAllPools];
}

}  // namespace

uint64_t allocated_bytes(c10::Device device) { return allocation_stat(device).current; }

uint64_t peak_bytes(c10::Device device) { return allocation_stat(device).peak; }

void reset_peak(c10::Device device) {
  c10::cuda::CUDACachingAllocator::resetPeakStats(gpu::require_gpu(device));
}

void empty_cache() {
  if (!is_available()) return;
  gpu::outside_capture([] {
    // This waits first. Left to the calls below, the wait would hold every other thread's up.
    gpu::wait_and_free_retired();
    const gpu::AnyContext context;
    c10::cuda::CUDACachingAllocator::emptyCache();
    at::getHostAllocator(at::kCUDA)->empty_cache();
  });
}

}  // namespace tchk::runtime
