// Each tile's squares are summed in f32, and those sums in f64. There are no atomics, so the norm
// is the same on every run.
#include <cub/block/block_reduce.cuh>

#include "cuda/optim/tile.cuh"
#include "cuda/optim/tuning.h"

namespace tchk::kernels {
namespace {

using tuning::kNormThreads;
using tuning::kNormTotalThreads;

template <class Codec>
__device__ __forceinline__ float squares_of_thread(const Tile& tile, float factor) {
  constexpr int kSlots = tuning::kOptimTile / (kNormThreads * kSlotElements);
  Slot<Codec> slots[kSlots];
#pragma unroll
  for (int s = 0; s < kSlots; ++s) {
    slots[s] = {tile.variable.gradient, tile, int(s * kNormThreads + threadIdx.x) * kSlotElements};
  }
  float sum = 0;
#pragma unroll
  for (const Slot<Codec>& slot : slots) {
#pragma unroll
    for (int i = 0; i < kSlotElements; ++i) {
      const float value = __fmul_rn(slot[i], factor);
      sum = fmaf(value, value, sum);
    }
  }
  return sum;
}

__global__ void __launch_bounds__(kNormThreads)
    sum_squares(float* partials, Table table, const float* inverse_scale) {
  const float factor = inverse_scale ? *inverse_scale : 1;
  const Tile tile(table, blockIdx.x);
  const float mine =
      tile.with_codec([&](auto codec) { return squares_of_thread<decltype(codec)>(tile, factor); });
  const float sum = cub::BlockReduce<float, kNormThreads>().Sum(mine);
  if (threadIdx.x == 0) partials[blockIdx.x] = sum;
}

__global__ void __launch_bounds__(kNormTotalThreads)
    root_of_total(float* norm, const float* partials, uint32_t count) {
  double mine = 0;
#pragma unroll 8
  for (uint32_t at = threadIdx.x; at < count; at += kNormTotalThreads) mine += partials[at];
  const double total = cub::BlockReduce<double, kNormTotalThreads>().Sum(mine);
  if (threadIdx.x == 0) *norm = sqrt(total);
}

}  // namespace

Status gradient_norm(float* norm, const Table& table, const float* inverse_scale, float* partials,
                     Stream stream) {
  sum_squares<<<table.tiles, kNormThreads, 0, stream>>>(partials, table, inverse_scale);
  root_of_total<<<1, kNormTotalThreads, 0, stream>>>(norm, partials, table.tiles);
  return launched();
}

}  // namespace tchk::kernels
