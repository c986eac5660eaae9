// Sums and scans over a warp or a block.
#pragma once

#include "cuda/device/memory.h"

namespace tchk::kernels {

constexpr uint32_t kAllLanes = 0xffffffffu;

__device__ __forceinline__ int lane_id() { return threadIdx.x % kWarpSize; }
__device__ __forceinline__ int warp_id() { return threadIdx.x / kWarpSize; }

// The sum of `value` over this lane and those below it. CUB has the same, but its headers would
// add seconds for each file and architecture to the build.
__device__ __forceinline__ int warp_prefix_sum(int value) {
#pragma unroll
  for (int distance = 1; distance < kWarpSize; distance *= 2) {
    const int below = __shfl_up_sync(kAllLanes, value, distance);
    if (lane_id() >= distance) value += below;
  }
  return value;
}

template <class T>
__device__ __forceinline__ T warp_sum(T value) {
#pragma unroll
  for (int distance = 1; distance < kWarpSize; distance *= 2) {
    value += __shfl_xor_sync(kAllLanes, value, distance);
  }
  return value;
}

#if __CUDA_ARCH__ >= 800
__device__ __forceinline__ int warp_sum(int value) { return __reduce_add_sync(kAllLanes, value); }
#endif

struct BlockSums {
  // The sum of the values that come before the caller's.
  int before;
  int total;
};

// Adds up one value per warp. Every thread of the block calls it, and a barrier must separate
// two calls.
__device__ __forceinline__ BlockSums sum_over_warps(int warp_total) {
  __shared__ int totals[kWarpSize];
  if (lane_id() == 0) totals[warp_id()] = warp_total;
  __syncthreads();
  const int warps = blockDim.x / kWarpSize;
  const int through = warp_prefix_sum(lane_id() < warps ? totals[lane_id()] : 0);
  return {__shfl_sync(kAllLanes, through, warp_id()) - warp_total,
          __shfl_sync(kAllLanes, through, kWarpSize - 1)};
}

// The same with one value per thread.
__device__ __forceinline__ BlockSums sum_over_threads(int value) {
  const int through = warp_prefix_sum(value);
  const BlockSums warps = sum_over_warps(__shfl_sync(kAllLanes, through, kWarpSize - 1));
  return {warps.before + through - value, warps.total};
}

}  // namespace tchk::kernels
