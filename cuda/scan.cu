#include "cuda/scan.cuh"

#include "cuda/device.cuh"

namespace tchk::kernels {
namespace {

constexpr int kThreads = 1024;
constexpr int kPerThread = 4;

// One block is enough: there is one count for thousands of elements.
__global__ void __launch_bounds__(kThreads) scan(int64_t* counts, int64_t length, int64_t* total) {
  int64_t carried = 0;
  for (int64_t start = 0; start < length; start += kThreads * kPerThread) {
    const int64_t first = start + threadIdx.x * kPerThread;
    int64_t values[kPerThread];
    int64_t mine = 0;
#pragma unroll
    for (int k = 0; k < kPerThread; ++k) {
      values[k] = first + k < length ? counts[first + k] : 0;
      mine += values[k];
    }
    const int64_t through = warp_prefix_sum(mine);
    const auto sums = sum_over_warps(__shfl_sync(kAllLanes, through, kWarpSize - 1));
    int64_t before = carried + sums.before_warp + through - mine;
#pragma unroll
    for (int k = 0; k < kPerThread; ++k) {
      if (first + k < length) counts[first + k] = before;
      before += values[k];
    }
    carried += sums.total;
    __syncthreads();
  }
  if (threadIdx.x == 0) {
    counts[length] = carried;
    if (total) *total = carried;
  }
}

}  // namespace

Status exclusive_scan(int64_t* counts, int64_t length, int64_t* total, Stream stream) {
  scan<<<1, kThreads, 0, stream>>>(counts, length, total);
  return launched();
}

}  // namespace tchk::kernels
