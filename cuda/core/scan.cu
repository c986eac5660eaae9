#include "cuda/core/scan.cuh"

#include <cub/block/block_exchange.cuh>
#include <cub/block/block_scan.cuh>

#include "cuda/core/launch.cuh"

namespace tchk::kernels {
namespace {

constexpr int kPerThread = kScanStretch / kScanThreads;

// One block is enough: there is one count for thousands of elements. It takes a stretch of counts
// at a time, sums them in 32 bits, and carries the 64-bit total on to the next stretch.
__global__ void __launch_bounds__(kScanThreads)
    scan(int64_t* counts, int64_t length, int64_t* total) {
  using Exchange = cub::BlockExchange<int, kScanThreads, kPerThread>;
  using Scan = cub::BlockScan<int, kScanThreads, cub::BLOCK_SCAN_WARP_SCANS>;
  __shared__ Exchange::TempStorage for_exchange;
  __shared__ Scan::TempStorage for_scan;
  int64_t carried = 0;
  for (int64_t start = 0; start < length; start += kScanStretch) {
    const auto place = [&](int k) {
      return start + (warp_id() * kPerThread + k) * kWarpSize + lane_id();
    };
    int sums[kPerThread], in_stretch;
#pragma unroll
    for (int k = 0; k < kPerThread; ++k) sums[k] = place(k) < length ? counts[place(k)] : 0;
    Exchange(for_exchange).WarpStripedToBlocked(sums, sums);
    Scan(for_scan).ExclusiveSum(sums, sums, in_stretch);
    Exchange(for_exchange).BlockedToWarpStriped(sums, sums);
#pragma unroll
    for (int k = 0; k < kPerThread; ++k) {
      if (place(k) < length) counts[place(k)] = carried + sums[k];
    }
    carried += in_stretch;
    __syncthreads();
  }
  if (threadIdx.x > 0) return;
  counts[length] = carried;
  if (total) publish(total, carried);
}

}  // namespace

Status exclusive_scan(int64_t* counts, int64_t length, int64_t* total, Stream stream) {
  scan<<<1, kScanThreads, 0, stream>>>(counts, length, total);
  return launched();
}

}  // namespace tchk::kernels
