// The loop around a generated body that sums columns. src/fusion/columns.rs describes the order,
// and src/fusion/shape.rs sizes the loop.
//
// A block takes a few whole columns, and so waits for no other block. For a thread's first lane,
// `body(row, column, guard)` starts the loads, and returns a function that adds the row's terms to
// the running sums of each result.
#pragma once

#include "cuda/fused/activations.cuh"
#include "cuda/fused/order.cuh"

namespace tchk::fused {

// Where a result's elements go.
template <class T>
struct Target {
  __device__ void put(Index column, float sum) const { store(buffer, column, true, T::of(sum)); }

  char* buffer;
};

// `Across` threads share a block's columns. Each starts the loads of `Batch` rows at once.
template <int Threads, int Across, int Lanes, int Batch, int MaxGroups, int Inner, int Outer,
          int Sums, int Run>
struct Columns {
  static constexpr int kWidth = Across * Lanes;
  static_assert(Inner * Across <= kWarpSize && Batch % Sums == 0 && Batch % Run == 0);

  template <int Results>
  using Running = PerLane<PerLane<float, Lanes>, Results>;

  // What one of aten's threads has in the end.
  template <int Results, class Body>
  __device__ __forceinline__ Running<Results> sums_of(const Body& body, Index leaf) const {
    const Index column = blockIdx.x * kWidth + threadIdx.x % Across * Lanes,
                leaves = groups * Inner;
    const Index end = leaf < leaves && column < length ? rows : 0;
    Running<Results> sums[Sums] = {};
    for (Index first = leaf * Run; first < end; first += leaves * Batch) {
      const auto row_of = [&](int nth) { return first + nth / Run * Run * leaves + nth % Run; };
      const auto adders = each_of<Batch>([&](int nth) {
        return body(row_of(nth), column, row_of(nth) < end ? (1u << Lanes) - 1 : 0);
      });
      TCHK_EACH_LANE(Batch) {
        if (row_of(k) < end) adders[k](sums[k % Sums]);
      }
    }
    TCHK_UNROLL
    for (int at = 0; at < Results * Lanes; ++at) {
      float& own = sums[0][at / Lanes][at % Lanes];
      TCHK_EACH_LANE(Sums - 1) own += sums[k + 1][at / Lanes][at % Lanes];
    }
    return sums[0];
  }

  template <class Body, class... Targets>
  __device__ __forceinline__ void run(const Body& body, Targets... targets) const {
    constexpr int kResults = sizeof...(Targets);
    // The odd length keeps columns in different banks.
    __shared__ float of_group[kResults][kWidth][MaxGroups + 1];
    for (Index done = 0; done < groups * Inner; done += Threads / Across) {
      const Index leaf = done + threadIdx.x / Across;
      auto sums = sums_of<kResults>(body, leaf);
      TCHK_UNROLL
      for (int result = 0; result < kResults; ++result) {
        TCHK_EACH_LANE(Lanes) {
          const float sum = merged_in_halves<Inner, Across>(sums[result][k]);
          if (leaf % Inner == 0 && leaf / Inner < groups)
            of_group[result][threadIdx.x % Across * Lanes + k][leaf / Inner] = sum;
        }
      }
    }
    __syncthreads();

    // aten fills its last round with zeros, which turn a sum of -0 into 0.
    const float start = rows % (groups * Inner * Run) == 0 ? -0.f : 0.f;
    const auto finish = [&](const auto& of_column, auto target) {
      for (Index done = 0; done < kWidth; done += Threads / Outer) {
        const Index own = done + threadIdx.x / Outer, column = blockIdx.x * kWidth + own;
        float sum = start;
        for (Index group = threadIdx.x % Outer; own < kWidth && group < groups; group += Outer)
          sum += of_column[own][group];
        sum = merged_in_halves<Outer, 1>(sum);
        if (threadIdx.x % Outer == 0 && own < kWidth && column < length) target.put(column, sum);
      }
    };
    int result = 0;
    (finish(of_group[result++], targets), ...);
  }

  Index rows, length, groups;
};

}  // namespace tchk::fused
