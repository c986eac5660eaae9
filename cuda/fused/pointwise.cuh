// The loops around a generated body. src/fusion/shape.rs chooses one, and sizes its grid.
//
// A position counts the elements of the group's results, in the order of their memory. For the
// position of a thread's first lane, `body(position, guard)` starts the loads, and returns a
// function that computes and stores.
#pragma once

#include "cuda/fused/access.cuh"
#include "cuda/fused/activations.cuh"

namespace tchk::fused {

// A thread's share of a tile.
struct Place {
  Index position;
  Guard guard;
};

// A block takes up to `Tiles`, and starts all their loads before it computes.
template <int Tiles, class Body, class Loop>
__device__ __forceinline__ void run(const Body& body, const Loop& loop, Index tile = blockIdx.x) {
  const Place place = loop.place_in(tile);
  const auto finish = body(place.position, place.guard);
  if constexpr (Tiles > 1) run<Tiles - 1>(body, loop, tile + gridDim.x);
  if (place.guard) finish();
}

// The consecutive lanes from `position` that exist.
template <int Lanes>
__device__ Place vector_at(Index position, Index elements) {
  const Index count = position < elements ? elements - position : 0;
  return {position, (1u << (count < Lanes ? count : Lanes)) - 1};
}

// A thread's lanes are consecutive, and so are the threads.
template <int Lanes>
struct InOrder {
  __device__ Place place_in(Index tile) const {
    return vector_at<Lanes>((tile * blockDim.x + threadIdx.x) * Lanes, elements);
  }

  Index elements;
};

// For a result that cannot be stored in vectors. Adjacent threads take adjacent elements, and a
// thread's lanes are a block's size apart.
template <int Lanes>
struct Interleaved {
  __device__ Place place_in(Index tile) const {
    Place place = {tile * blockDim.x * Lanes + threadIdx.x, 0};
    TCHK_EACH_LANE(Lanes) place.guard |= Guard{place.position + k * blockDim.x < elements} << k;
    return place;
  }

  Index elements;
};

// For an input that is consecutive from one row of `row_length` positions to the next. It has the
// vectors of `InOrder`, but a tile takes a few from each of many rows, and so uses all of the
// input's cache lines while they are in L1. A block has `Lanes` warps.
//
// A vector belongs to the row in which it starts. Rows that are `Lanes` apart start alike, even if
// their length is odd, so a warp takes those.
template <int Lanes, int VectorsInRow>
struct AcrossRows {
  __device__ Place place_in(Index tile) const {
    constexpr int kRowsInWarp = kWarpSize / VectorsInRow;
    const Index warp = threadIdx.x / kWarpSize, in_warp = threadIdx.x % kWarpSize / VectorsInRow;
    const Index row = (tile / tiles_across * kRowsInWarp + in_warp) * Lanes + warp;
    const Index vector = tile % tiles_across * VectorsInRow + threadIdx.x % VectorsInRow;
    const Index position = ((row * row_length + Lanes - 1) / Lanes + vector) * Lanes;
    return vector_at<Lanes>(position,
                            row < rows && position < (row + 1) * row_length ? elements : 0);
  }

  Index elements, row_length, rows, tiles_across;
};

}  // namespace tchk::fused
