// Fills in place under a mask that repeats along an outer dimension, as over the heads of
// attention. A thread reads the mask of one vector, and fills that vector in several planes.
#pragma once

#include "cuda/select/tuning.h"
#include "cuda/select/vectors.cuh"

namespace tchk::kernels::vectorized {

using tuning::kPlanesPerThread;

struct Planes {
  int count;
  // In the target. Planes are whole sectors apart, so that their vectors line up.
  uint32_t stride;
  // The blocks that cover one plane.
  Divider<uint32_t> blocks;
};

// `params` describes the first plane, with one vector to a thread.
template <class T>
__global__ void __launch_bounds__(kThreads)
    fill_planes(const __grid_constant__ VectorParams params, const Planes planes) {
  uint32_t group = blockIdx.x;
  const uint32_t block = planes.blocks.divide(group);
  auto share = params.tiling.share(block * kThreads + threadIdx.x, sizeof(T));
  const Choices<T, 1> chosen(params, share);
  const int first_plane = group * kPlanesPerThread;
  const int count = min(kPlanesPerThread, planes.count - first_plane);
  share.offsets[Select::kTarget] += first_plane * planes.stride;

  static_assert(kSectorVectors == 2);
  // The other half of the sector, which is skipped or written whole.
  const uint32_t neighbour = __shfl_xor_sync(kAllLanes, chosen[0], 1);
  if (share.has_vector(0) && (chosen[0] | neighbour) != 0) {
    T* vector =
        static_cast<T*>(params.operands.target) + share.offsets[Select::kTarget] + share.first;
#pragma unroll 1
    for (int left = count; left > 0; left -= kBatch, vector += kBatch * planes.stride) {
      Vector<T> result[kBatch] = {};
#pragma unroll
      for (int k = 0; k < kBatch; ++k) {
        if (k < left && chosen[0] != chosen.kAll) {
          result[k] = Vector<T>::load_aligned(vector + k * planes.stride);
        }
      }
#pragma unroll
      for (int k = 0; k < kBatch; ++k) {
        result[k].take(Vector<T>::of(params.operands.selected.constant), chosen[0]);
        // The mask is read again for later planes, and should stay in the cache.
        if (k < left) result[k].store_streaming(vector + k * planes.stride);
      }
    }
  }
#pragma unroll 1
  for (int k = 0; k < count && share.first_edge < share.edges; ++k) {
    select_edges<T, true>(params, share);
    share.offsets[Select::kTarget] += planes.stride;
  }
}

}  // namespace tchk::kernels::vectorized
