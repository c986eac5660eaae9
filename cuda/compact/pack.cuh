// Evaluates a predicate into bits, a strip of 1024 elements per warp at a time. Lane i ends up with
// the word for elements 32 i to 32 i + 31.
//
// A lane that loaded its own 32 elements would not coalesce with its neighbours. So the lanes load
// adjacent vectors, turn each into a field of bits, and then trade fields. With one-byte flags a
// vector gives a field of 16 bits, and a strip is two loads for each lane:
//
//                     lane 0    lane 1    lane 2    lane 3    ..  lane 16   ..  lane 31
//   loads vectors     0, 32     1, 33     2, 34     3, 35         16, 48        31, 63
//   needs vectors     0, 1      2, 3      4, 5      6, 7          32, 33        62, 63
//   shuffles from     0, 1      2, 3      4, 5      6, 7          0, 1          30, 31
//
// Lanes 0 to 15 take the low field of what they shuffle, and lanes 16 to 31 the high one. Strided
// flags, and the strips at the two ends, go an element to a lane, and a ballot makes each word.
#pragma once

#include "cuda/compact/compact.h"
#include "cuda/core/launch.cuh"

namespace tchk::kernels {

// The positions that a predicate covers. Bit b stands for position b - lead, which puts every
// strip of a consecutive input on a vector boundary whatever the input's offset.
struct Extent {
  int64_t numel;
  int lead;
  // Whether position p is element p of every operand, and operands are aligned alike.
  bool consecutive;
};

// Returns, in lane i, the predicate's bits `first_bit + 32 i` onward. A Predicate has
//   using Element = ...;
//   uint32_t vector(int64_t position);                        // a bit per element of a vector
//   void test(const uint64_t (&positions)[K], bool (&results)[K]);  // for any layout
template <class Predicate>
__device__ __forceinline__ uint32_t pack_strip(const Predicate& predicate, const Extent& extent,
                                               int64_t first_bit) {
  constexpr int kPerVector = kVectorBytes / sizeof(typename Predicate::Element);
  constexpr int kVectorsPerWord = kWarpSize / kPerVector;
  const int64_t start = first_bit - extent.lead;
  const int lane = lane_id();
  uint32_t word = 0;

  if (extent.consecutive && start >= 0 && start + kStripElements <= extent.numel) {
    // Lanes load interleaved vectors, then trade fields so that each holds consecutive bits.
    uint32_t fields = 0;
#pragma unroll 8
    for (int k = 0; k < kVectorsPerWord; ++k) {
      fields |= predicate.vector(start + (k * kWarpSize + lane) * kPerVector) << k * kPerVector;
    }
#pragma unroll
    for (int k = 0; k < kVectorsPerWord; ++k) {
      const uint32_t theirs =
          __shfl_sync(kAllLanes, fields, lane % kPerVector * kVectorsPerWord + k);
      word |= (theirs >> lane / kPerVector * kPerVector & ((1u << kPerVector) - 1))
              << k * kPerVector;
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
