// Reduces a row in the order of one of aten's kernels. `Order` in src/fusion/order.rs describes the
// numbers.
//
// aten's threads are the leaves of a binary tree, in which neighbours are merged first. Each of our
// threads stands in for a run of leaves, and so merges most of them with no shuffle.
#pragma once

#include "cuda/fused/access.cuh"
#include "cuda/fused/reducers.cuh"

namespace tchk::fused {

// `n` with the order of its bits reversed, for an `n` under `size`.
__device__ constexpr Index reversed(Index n, Index size) {
  Index mirror = 0;
  for (Index bit = 1; bit < size; bit *= 2) mirror = 2 * mirror + ((n & bit) != 0);
  return mirror;
}

template <int Threads, int Inner, int Width, int Sums, int Head, int Tail, int Idle>
struct Order {
  static constexpr int kThreads = Threads, kWidth = Width, kSums = Sums;

  static __device__ Index thread_at(Index leaf) {
    return reversed(leaf % Inner, Inner) + Inner * reversed(leaf / Inner, Threads / Inner);
  }

  // Merges two neighbours that stand for `leaves` together.
  template <class Reducer>
  static __device__ void merge(Reducer& own, Reducer later, int leaves) {
    const bool is_shuffled = leaves <= Inner && Inner / leaves < kWarpSize;
    own.merge(is_shuffled ? after_shuffle(later) : later);
    for (int i = 0; leaves == Inner && i < Idle; ++i) own.merge({});
  }

  // Gives a thread's `sums` its terms among the `Chunk` from column `begin`. The row's first
  // element lies `skew` elements after an aligned address.
  template <int Chunk, class Reducer, class TermAt>
  static __device__ __forceinline__ void add(Reducer* sums, int thread, const TermAt& term_at,
                                             int begin, int length, int skew) {
    const auto add_if = [&](bool is_own, int at, int sum, int nth) {
      if (is_own) sums[sum].add(term_at(at), nth);
    };
    const auto is_in_chunk = [](int at) { return static_cast<Index>(at) < Chunk; };
    const int start = Head > 0 && skew > 0 ? Head - skew : 0;
    const int end = length - static_cast<Index>(length - start) % Tail;
    if constexpr (Head > 0) {
      add_if(begin == 0 && skew > 0 && skew <= thread && thread < Head, thread - skew, 0, 0);
    }

    // After a head, the chunk may start within a vector of the round before.
    constexpr int kRounds = Chunk < Tail ? 0 : ceil_div(Chunk, Threads * Width);
    TCHK_UNROLL
    for (int round = Head > 0 ? -1 : 0; round < kRounds; ++round) {
      const int at = start + (round * Threads + thread) * Width;
      const bool exists = begin + at < end && (round >= 0 || begin > 0);
      TCHK_EACH_LANE(Width) {
        const int earlier = round * Width + k;
        add_if(exists && (Head == 0 || is_in_chunk(at + k)), at + k,
               (earlier + Sums * Width) % Sums, begin / Threads + earlier + 1);
      }
    }

    constexpr int kTailRounds = Tail > 1 ? ceil_div(Tail < Chunk ? Tail : Chunk, Threads) : 0;
    TCHK_UNROLL
    for (int round = 0; round < kTailRounds; ++round) {
      const int column = end + round * Threads + thread;
      add_if(column < length && is_in_chunk(column - begin), column - begin, 0, 0);
    }
  }
};

// For a reducer whose totals do not depend on the order.
struct AnyOrder {
  static constexpr int kThreads = 0;

  template <class Reducer>
  static __device__ void merge(Reducer& own, Reducer later, int) {
    own.merge(later);
  }
};

// What the thread in `lane` of this warp holds.
template <class Value>
__device__ Value shuffled(Value value, int lane) {
  uint32_t words[sizeof(Value) / 4];
  memcpy(words, &value, sizeof value);
  TCHK_EACH_LANE(sizeof(Value) / 4) words[k] = __shfl_sync(~0u, words[k], lane);
  memcpy(&value, words, sizeof value);
  return value;
}

// Each of `Count` threads that are `Apart` gets the result for all. The farthest are merged first.
template <int Count, int Apart, class Merge>
__device__ __forceinline__ float merged_in_halves(float own, const Merge& merge) {
  TCHK_UNROLL
  for (int half = Count / 2; half > 0; half /= 2)
    own = merge(own, shuffled(own, threadIdx.x ^ half * Apart));
  return own;
}

template <int Count, int Apart>
__device__ __forceinline__ float merged_in_halves(float sum) {
  return merged_in_halves<Count, Apart>(sum, [](float a, float b) { return a + b; });
}

// The first of each `Count` threads of a warp gets the reducer for all. Each starts with `leaves`.
template <class Order, int Count, class Reducer>
__device__ __forceinline__ Reducer merged_in_warp(Reducer own, int leaves) {
  TCHK_UNROLL
  for (int apart = 1; apart < Count; apart *= 2)
    Order::merge(own, shuffled(own, threadIdx.x ^ apart), 2 * apart * leaves);
  return own;
}

// The same for the first `Count` threads of each `Team`, after which all of a team have the result.
// Each `Use` has shared memory of its own, so that the next need not wait.
template <class Use, class Order, int Count, int Team, class Reducer>
__device__ __forceinline__ Reducer merged_in_team(Reducer own, int leaves) {
  own = merged_in_warp<Order, (Count < kWarpSize ? Count : kWarpSize)>(own, leaves);
  const Index lane = threadIdx.x % kWarpSize, first = threadIdx.x / Team * Team;
  if constexpr (Team <= kWarpSize) {
    return shuffled(own, first);
  } else {
    constexpr int kWarps = ceil_div(Count, kWarpSize);
    __shared__ uint32_t of_warp[kWarpSize][sizeof(Reducer) / 4];
    if (lane == 0) memcpy(of_warp[threadIdx.x / kWarpSize], &own, sizeof own);
    __syncthreads();
    memcpy(&own, of_warp[first / kWarpSize + lane % kWarps], sizeof own);
    return kWarps == 1 ? own : shuffled(merged_in_warp<Order, kWarps>(own, kWarpSize * leaves), 0);
  }
}

}  // namespace tchk::fused
