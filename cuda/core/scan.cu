#include "cuda/core/scan.cuh"

#include "cuda/core/device.cuh"

namespace tchk::kernels {
namespace {

using tuning::kScanStretch;
constexpr int kThreads = tuning::kScanThreads;
constexpr int kPerThread = kScanStretch / kThreads;

// One block is enough: there is one count for thousands of elements. It takes a stretch of counts
// at a time, sums them in 32 bits, and carries the 64-bit total on to the next stretch.
__global__ void __launch_bounds__(kThreads) scan(int64_t* counts, int64_t length, int64_t* total) {
  int64_t carried = 0;
  for (int64_t start = 0; start < length; start += kScanStretch) {
    const int64_t first = start + warp_id() * kPerThread * kWarpSize + lane_id();
    int own[kPerThread], before[kPerThread];
#pragma unroll
    for (int k = 0; k < kPerThread; ++k) {
      own[k] = first + k * kWarpSize < length ? static_cast<int>(counts[first + k * kWarpSize]) : 0;
    }
    int in_warp = 0;
#pragma unroll
    for (int k = 0; k < kPerThread; ++k) {
      const int through = warp_prefix_sum(own[k]);
      before[k] = in_warp + through - own[k];
      in_warp += __shfl_sync(kAllLanes, through, kWarpSize - 1);
    }
    const BlockSums sums = sum_over_warps(in_warp);
    if (threadIdx.x == 0 && start + kScanStretch >= length) {
      counts[length] = carried + sums.total;
      if (total) publish(total, carried + sums.total);
    }
#pragma unroll
    for (int k = 0; k < kPerThread; ++k) {
      const int64_t at = first + k * kWarpSize;
      if (at < length) counts[at] = carried + sums.before + before[k];
    }
    carried += sums.total;
    __syncthreads();
  }
}

}  // namespace

Status exclusive_scan(int64_t* counts, int64_t length, int64_t* total, Stream stream) {
  scan<<<1, kThreads, 0, stream>>>(counts, length, total);
  return launched();
}

}  // namespace tchk::kernels
