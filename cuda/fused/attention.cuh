// Attention around a generated body. src/fusion/attention.rs sizes it, and its shared memory.
//
// A block takes some queries of one batch. It multiplies them by all keys, and leaves the scores in
// shared memory. There the body turns them into weights, which the block multiplies by the values.
// Each step rounds as its op does, and the tensor cores add in cuBLAS's order.
#pragma once

#include "cuda/fused/portion.cuh"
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
  // A warp takes at least two fragments of a value.
  static constexpr int kKeyWidth = round_up(KeySize, kSide);
  static constexpr int kValueWidth = round_up(ValueSize, 2 * kSide);
  template <int Size, int Width>
  using PipelineOf = Pipeline<Threads, TileKeys, Size, Width, Weights::kLength - Weights::kSpan,
                              Weights::kLength + HasGap * kSide, HasGap>;
  using Keys = PipelineOf<KeySize, kKeyWidth>;
  using Values = PipelineOf<ValueSize, kValueWidth>;

  // The parts of shared memory. The queries come where the scores do, and so does the result.
  static __device__ Matrix scores() { return matrix_at(shared_memory(), 0, Pitch); }
  static __device__ float* stage_of(int team) {
    return reinterpret_cast<float*>(scores().at(kRows, 0)) + team * Weights::kStage;
  }
  // The swizzle needs them aligned to 1,024 bytes.
  static __device__ uint16_t* tiles() {
    return scores().at(kRows, round_up(kTeams * Weights::kStage * 2, 512));
  }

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

  // A warp holds some of the queries, and takes some of each tile's keys.
  __device__ __forceinline__ void multiply_by_keys(Keys keys) const {
    using Portion = PortionOf<T, kKeyWidth, KeyStep, 2, 1>;
    constexpr int kDown = kRows / Portion::kRows, kDepth = kKeyWidth / kSide;
    const int row = warp_id() % kDown * Portion::kRows;
    Fragment own[kDepth][Portion::kTall];
    keys.for_each_tile([&](auto tile, int slot) {
      if (slot == 0) {
        Portion::load_left(own, scores(), row, 0);
        __syncthreads();
      }
      TCHK_UNROLL
      for (int done = 0; done < TileKeys; done += kWarps / kDown * Portion::kColumns) {
        const int key = done + warp_id() / kDown * Portion::kColumns;
        if (key >= TileKeys || !keys.has(slot + key)) break;
        Portion portion;
        portion.template add<true>(own, tile, key, 0);
        portion.store(scores(), row, slot + key, slots.count);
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

  // One warp has to add all of a sum's terms. A few warps with large portions load the least.
  __device__ __forceinline__ void multiply_by_values(Values values) const {
    using Portion = PortionOf<T, kValueWidth, ValueStep, (kValueWidth > 2 * kSide ? 2 : 1), 2>;
    constexpr int kDown = kRows / Portion::kRows;
    static_assert(kDown * ceil_div(kValueWidth, Portion::kColumns) <= kWarps);
    const int row = warp_id() % kDown * Portion::kRows,
              column = warp_id() / kDown * Portion::kColumns;
    Portion portion;
    values.for_each_tile([&](auto tile, int slot) {
      if (column >= kValueWidth) return;
      const auto add = [&](auto& weights, int key) {
        Portion::load_left(weights, scores(), row, slot + key);
        portion.template add<false>(weights, tile, key, column);
      };
      constexpr int kAtOnce = Portion::kIsInWarpgroup ? TileKeys : kSide;
      Fragment many[kAtOnce / kSide][Portion::kTall], one[1][Portion::kTall];
      if (values.has(slot + TileKeys - kSide)) {
        TCHK_EACH_LANE(TileKeys / kAtOnce) add(many, k * kAtOnce);
      } else {
        TCHK_NO_UNROLL
        for (int key = 0; slot + key < slots.count; key += kSide) add(one, key);
      }
    });
    if (column < kValueWidth) portion.store(scores(), row, column, kValueWidth);
    __syncthreads();
  }

  Index queries, blocks_in_batch;
  Slots<HasGap> slots;
};

}  // namespace tchk::fused
