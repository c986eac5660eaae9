#include <ATen/core/CachingHostAllocator.h>
#include <c10/cuda/CUDACachingAllocator.h>

#include "cpp/gpu/contexts.h"
#include "cpp/gpu/gpu.h"
#include "cpp/gpu/unpin.h"

namespace tchk {
namespace {

auto allocation_stat(int64_t device) {
  constexpr auto kAllPools = static_cast<size_t>(c10::CachingAllocator::StatType::AGGREGATE);
  return c10::cuda::CUDACachingAllocator::getDeviceStats(gpu::require_gpu(device))
      .allocated_bytes[kAllPools];
}

}  // namespace

uint64_t allocated_bytes(int64_t device) { return allocation_stat(device).current; }

uint64_t peak_bytes(int64_t device) { return allocation_stat(device).peak; }

void reset_peak(int64_t device) {
  c10::cuda::CUDACachingAllocator::resetPeakStats(gpu::require_gpu(device));
}

void empty_cache() {
  if (!runtime::is_available()) return;
  gpu::outside_capture([] {
    // This waits first. Left to the calls below, the wait would hold every other thread's up.
    gpu::wait_and_free_retired();
    const gpu::AnyContext context;
    c10::cuda::CUDACachingAllocator::emptyCache();
    at::getHostAllocator(at::kCUDA)->empty_cache();
  });
}

}  // namespace tchk
