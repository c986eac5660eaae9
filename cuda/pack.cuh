// Evaluates a predicate into bits, a step of 1024 elements per warp at a time.
#pragma once

#include "cuda/chunk.cuh"
#include "cuda/compact.h"

namespace tchk::kernels {

// The positions that a predicate covers. Bit b stands for position b - lead, which puts every
// step of a consecutive input on a chunk boundary whatever the input's offset.
struct Extent {
  int64_t numel;
  int lead;
  // Whether position p is element p of every operand, and operands are aligned alike.
  bool consecutive;
};

// Returns, in lane i, the predicate's bits `first_bit + 32 i` onward. A Predicate has
//   using Element = ...;
//   uint32_t chunk(int64_t position);                        // a bit per element of a chunk
//   void test(const uint64_t (&positions)[K], bool (&results)[K]);  // for any layout
template <class Predicate>
__device__ __forceinline__ uint32_t pack_step(const Predicate& predicate, const Extent& extent,
                                              int64_t first_bit) {
  constexpr int kPerChunk = kChunkBytes / sizeof(typename Predicate::Element);
  constexpr int kChunksPerWord = kWarpSize / kPerChunk;
  const int64_t start = first_bit - extent.lead;
  const int lane = lane_id();
  uint32_t word = 0;

  if (extent.consecutive && start >= 0 && start + kStepElements <= extent.numel) {
    // Lanes load interleaved chunks, then trade fields so that each holds consecutive bits.
    uint32_t fields = 0;
#pragma unroll 8
    for (int k = 0; k < kChunksPerWord; ++k) {
      fields |= predicate.chunk(start + (k * kWarpSize + lane) * kPerChunk) << k * kPerChunk;
    }
#pragma unroll
    for (int k = 0; k < kChunksPerWord; ++k) {
      const uint32_t theirs = __shfl_sync(kAllLanes, fields, lane % kPerChunk * kChunksPerWord + k);
      word |= (theirs >> lane / kPerChunk * kPerChunk & ((1u << kPerChunk) - 1)) << k * kPerChunk;
    }
    return word;
  }

  constexpr int kWordsAtOnce = 4;
#pragma unroll 1
  for (int w = 0; w < kWarpSize && start + w * kWarpSize < extent.numel; w += kWordsAtOnce) {
    uint64_t positions[kWordsAtOnce];
    bool inside[kWordsAtOnce], results[kWordsAtOnce];
#pragma unroll
    for (int k = 0; k < kWordsAtOnce; ++k) {
      const int64_t position = start + (w + k) * kWarpSize + lane;
      inside[k] = position >= 0 && position < extent.numel;
      positions[k] = inside[k] ? position : 0;
    }
    predicate.test(positions, results);
#pragma unroll
    for (int k = 0; k < kWordsAtOnce; ++k) {
      const uint32_t bits = __ballot_sync(kAllLanes, inside[k] && results[k]);
      if (lane == w + k) word = bits;
    }
  }
  return word;
}

}  // namespace tchk::kernels
