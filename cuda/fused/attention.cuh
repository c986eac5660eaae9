// Attention around a generated body. src/fusion/attention.rs sizes it, and its shared memory.
//
// A block takes some queries of one batch. It multiplies them by all keys, and leaves the scores in
// shared memory. There the body turns them into weights, which the block multiplies by the values.
// Each step rounds as its op does, and the tensor cores add in cuBLAS's order.
#pragma once

#include "cuda/fused/weights.cuh"

namespace tchk::fused {

// Those of one batch. The keys are not transposed.
struct Matrices {
  Matrix queries, keys, values, result;
};

// `KeySize` and `ValueSize` are the lengths of a key and a value, and the steps are as in `Sums`.
// `Pitch` is that of the scores' rows. It is an odd number of vectors, which puts a fragment's rows
// in different banks.
template <class T, class Weights, int Threads, int Pitch, int TileKeys, int KeySize, int ValueSize,
          int KeyStep, int ValueStep, bool HasGap>
struct Attention {
  static constexpr int kRows = 64, kWarps = Threads / kWarpSize, kTeams = Threads / Weights::kTeam;
  // A warp takes two fragments of a value.
  static constexpr int kKeyWidth = round_up(KeySize, kSide);
  static constexpr int kValueWidth = round_up(ValueSize, 2 * kSide);
  using Keys = Pipeline<Threads, TileKeys, KeySize, kKeyWidth, HasGap>;
  using Values = Pipeline<Threads, TileKeys, ValueSize, kValueWidth, HasGap>;

  // The parts of shared memory. The queries come where the scores do, and so does the result.
  static __device__ Matrix scores() { return matrix_at(shared_memory(), 0, Pitch); }
  static __device__ float* stage_of(int team) {
    return reinterpret_cast<float*>(scores().at(kRows, 0)) + team * Weights::kStage;
  }
  static __device__ uint16_t* tiles() { return reinterpret_cast<uint16_t*>(stage_of(kTeams)); }

  template <class Body>
  __device__ __forceinline__ void run(const Body& body) const {
    const Index batch = blockIdx.x / blocks_in_batch, first = blockIdx.x % blocks_in_batch * kRows;
    const int count = queries - first < kRows ? queries - first : kRows;
    const Matrices all = body.matrices(batch);
    const Keys keys = {all.keys, {tiles()}, slots};
    const Values values = {all.values, {tiles()}, slots};

    for_each_vector<Threads, kRows, kKeyWidth>([&](int row, int column) {
      start_copy(scores().at(row, column), all.queries.at(first + row, column),
                 row < count && column < KeySize);
    });
    keys.start();
    multiply_by_keys(keys);
    values.start();
    weigh(body, batch * queries + first, count);
    multiply_by_values(values);
    for_each_vector<Threads, kRows, ValueSize>([&](int row, int column) {
      if (row >= count) return;
      *reinterpret_cast<uint4*>(all.result.at(first + row, column)) =
          *reinterpret_cast<const uint4*>(scores().at(row, column));
    });
  }

  // A warp holds half of the queries, and takes some of each tile's keys.
  __device__ __forceinline__ void multiply_by_keys(Keys keys) const {
    constexpr int kDepth = kKeyWidth / kSide;
    const int row = warp() % 2 * 2 * kSide;
    Fragment own[kDepth][2];
    keys.for_each_tile([&](auto tile, int slot) {
      if (slot == 0) {
        TCHK_UNROLL
        for (int d = 0; d < kDepth; ++d) {
          TCHK_EACH_LANE(2) own[d][k] = left_factor(scores(), row + k * kSide, d * kSide);
        }
        __syncthreads();
      }
      TCHK_UNROLL
      for (int done = 0; done < TileKeys; done += kWarps / 2 * kSide) {
        const int key = done + warp() / 2 * kSide;
        if (key >= TileKeys || slot + key >= slots.count) break;
        Sums<T, KeyStep> sums[2];
        TCHK_UNROLL
        for (int d = 0; d < kDepth; ++d) {
          const Fragment right = transposed_right_factor(tile, key, d * kSide);
          TCHK_EACH_LANE(2) sums[k].add(own[d][k], right);
        }
        TCHK_EACH_LANE(2) sums[k].store(scores(), row + k * kSide, slot + key);
      }
    });
  }

  // `first` is the block's first row among those of all batches.
  template <class Body>
  __device__ __forceinline__ void weigh(const Body& body, Index first, int count) const {
    // An infinite query has left NaN there.
    TCHK_NO_UNROLL
    for (Index n = threadIdx.x / kRows; n < slots.count - slots.keys; n += Threads / kRows)
      *scores().at(threadIdx.x % kRows, slots.nth_empty(n)) = 0;

    // A warp's teams work together, so those beyond the last row take that one's place in the body.
    const int team = threadIdx.x / Weights::kTeam;
    TCHK_NO_UNROLL
    for (int row = team; row - team % (kWarpSize / Weights::kTeam) < count; row += kTeams) {
      const Scores<T, Weights::kLanes, HasGap> own = {reinterpret_cast<char*>(scores().at(row, 0)),
                                                      slots};
      Weights::run(body, first + (row < count ? row : count - 1), own, stage_of(team));
    }
  }

  // One warp has to add all of a sum's terms. A few warps with large shares load the least.
  __device__ __forceinline__ void multiply_by_values(Values values) const {
    constexpr int kAcross = kValueWidth / (2 * kSide), kTall = kAcross > 1 ? 2 : 1;
    static_assert(kRows / (kTall * kSide) * kAcross <= kWarps);
    const int row = warp() / kAcross * kTall * kSide, column = warp() % kAcross * 2 * kSide;
    Sums<T, ValueStep> sums[kTall][2];
    const auto add = [&](auto tile, int slot, int key) {
      const Fragment right[] = {right_factor(tile, key, column),
                                right_factor(tile, key, column + kSide)};
      TCHK_UNROLL
      for (int r = 0; r < kTall; ++r) {
        const Fragment left = left_factor(scores(), row + r * kSide, slot + key);
        TCHK_EACH_LANE(2) sums[r][k].add(left, right[k]);
      }
    };
    values.for_each_tile([&](auto tile, int slot) {
      if (row >= kRows) return;
      if (slot + TileKeys <= slots.count) {
        TCHK_EACH_LANE(TileKeys / kSide) add(tile, slot, k * kSide);
      } else {
        TCHK_NO_UNROLL
        for (int key = 0; slot + key < slots.count; key += kSide) add(tile, slot, key);
      }
    });
    TCHK_UNROLL
    for (int r = 0; r < kTall && row < kRows; ++r) {
      TCHK_EACH_LANE(2) sums[r][k].store(scores(), row + r * kSide, column + k * kSide);
    }
    __syncthreads();
  }

  Index queries, blocks_in_batch;
  Slots<HasGap> slots;
};

}  // namespace tchk::fused
