// The loop around a generated body that reduces rows. src/fusion/shape.rs sizes it.
//
// A team of threads takes a row, in a pass for each reduction and a last one that stores. For a
// thread's first lane, `body(row, column, guard)` starts the loads, and returns a function of the
// pass and the totals so far. That gives the lanes' terms, or in the last pass stores. It keeps its
// values from one pass to the next, so it has to be called for each in turn.
#pragma once

#include "cuda/fused/activations.cuh"
#include "cuda/fused/order.cuh"

namespace tchk::fused {

template <int Number>
struct PassNumber {
  static constexpr int kNumber = Number;
};

// A thread has `Parts` vectors of each chunk of a row. A row that `IsHeld` is one chunk, which
// stays in registers. Any other is read again in each pass.
template <int Threads, int Team, int Parts, int Lanes, bool IsHeld>
struct Rows {
  static constexpr int kTeam = Team, kParts = Parts, kLanes = Lanes, kChunk = Team * Parts * Lanes;
  static constexpr bool kIsHeld = IsHeld;

  static __device__ Index member() { return threadIdx.x % Team; }
  static __device__ Index row() { return blockIdx.x * (Threads / Team) + threadIdx.x / Team; }
  static __device__ Index place_of(int part) { return (part * Team + member()) * Lanes; }
  __device__ bool has(Index column) const { return row() < rows && column < length; }

  static __device__ void synchronize() { Team <= kWarpSize ? __syncwarp() : __syncthreads(); }

  // Shared memory for a chunk's terms. The gaps put a warp's teams in different banks.
  static __device__ char* stage() {
    constexpr int kApart =
        round_up(4 * kChunk, 128) + (Team < kWarpSize ? round_up(4 * Team, 16) : 0);
    __shared__ uint4 all[Threads / Team][kApart / 16];
    return reinterpret_cast<char*>(all[threadIdx.x / Team]);
  }

  Index rows, length;
};

template <int Number, template <class> class ReducerOf, class T, class Order>
struct Pass {
  using Reducer = ReducerOf<T>;

  template <class Rows, class ForEachChunk>
  __device__ __forceinline__ void run(Rows rows, const ForEachChunk& for_each_chunk,
                                      Total* totals) const {
    if constexpr (Order::kThreads == 0) {
      totals[Number] = in_any_order(rows, for_each_chunk).total(rows.length);
    } else {
      totals[Number] = in_order(rows, for_each_chunk).total(rows.length);
    }
  }

  template <class Rows, class ForEachChunk>
  __device__ __forceinline__ Reducer in_any_order(Rows rows,
                                                  const ForEachChunk& for_each_chunk) const {
    Reducer own;
    for_each_chunk(PassNumber<Number>(), [&](Index begin, const auto& terms_of) {
      TCHK_UNROLL
      for (int p = 0; p < Rows::kParts; ++p) {
        const auto terms = terms_of(p);
        Reducer more = own;
        TCHK_EACH_LANE(Rows::kLanes) more.add(terms[k], 0);
        if (rows.has(begin + Rows::place_of(p))) own = more;
      }
    });
    return merged_in_team<Pass, Order, Rows::kTeam, Rows::kTeam>(own, 1);
  }

  // The terms go through shared memory, so that our loads can be vectors whatever aten's are.
  template <class Rows, class ForEachChunk>
  __device__ __forceinline__ Reducer in_order(Rows rows, const ForEachChunk& for_each_chunk) const {
    constexpr int kLeaves = ceil_div(Order::kThreads, Rows::kTeam),
                  kBusy = Order::kThreads / kLeaves;
    constexpr int kInVector = kVectorBytes / sizeof(typename T::Stored);
    using Terms = Elements<T, Rows::kLanes, (Rows::kLanes < kInVector ? Rows::kLanes : kInVector)>;
    char* const stage = Rows::stage();
    const auto term_at = [&](int place) { return T::from_bits(*at<T>(stage, place)); };
    const Index thread = Order::thread_at(Rows::member() * kLeaves);
    const Index skew = (first + Rows::row() * rows.length) % Order::kWidth;

    Reducer sums[kLeaves][Order::kSums];
    for_each_chunk(PassNumber<Number>(), [&](Index begin, const auto& terms_of) {
      if (Number > 0 || !Rows::kIsHeld) Rows::synchronize();
      TCHK_UNROLL
      for (int p = 0; p < Rows::kParts; ++p)
        Terms::store_aligned(stage, Rows::place_of(p), ~0u, terms_of(p).each);
      Rows::synchronize();
      if (Rows::member() >= kBusy) return;
      TCHK_UNROLL
      for (int leaf = 0; leaf < kLeaves; ++leaf) {
        Order::template add<Rows::kChunk>(sums[leaf], thread + Order::thread_at(leaf), term_at,
                                          begin, rows.length, skew);
      }
    });

    TCHK_UNROLL
    for (int leaf = 0; leaf < kLeaves; ++leaf) {
      TCHK_EACH_LANE(Order::kSums - 1) sums[leaf][0].merge(sums[leaf][k + 1]);
    }
    TCHK_UNROLL
    for (int apart = 1; apart < kLeaves; apart *= 2) {
      TCHK_EACH_LANE(kLeaves / 2) {
        const int leaf = 2 * apart * k;
        if (leaf < kLeaves) Order::merge(sums[leaf][0], sums[leaf + apart][0], 2 * apart);
      }
    }
    return merged_in_team<Pass, Order, kBusy, Rows::kTeam>(sums[0][0], kLeaves);
  }

  // How many elements after an aligned address aten would find the first row.
  Index first;
};

// Calls a newly loaded part for the passes before `Number`.
template <int Number, class Part>
__device__ __forceinline__ void catch_up(Part& part, const Total* totals) {
  if constexpr (Number > 0) {
    catch_up<Number - 1>(part, totals);
    part(PassNumber<Number - 1>(), totals);
  }
}

// Runs the last pass, which follows the one that gave `last`.
template <class Finish>
__device__ __forceinline__ void finish_with(Total& last, const Finish& finish) {
  if (last.has_flag && last.bits[1] != 0) return finish();
  // With the flag as a constant, the formulas compile to no branches.
  if (last.has_flag) last.bits[1] = 0;
  finish();
}

template <class Body, class Rows, class... Passes>
__device__ __forceinline__ void run_rows(const Body& body, Rows rows, Passes... passes) {
  const auto load = [&](Index begin) {
    return each_of<Rows::kParts>([&](int part) {
      const Index column = begin + Rows::place_of(part);
      return body(Rows::row(), column, rows.has(column) ? (1u << Rows::kLanes) - 1 : 0);
    });
  };
  auto parts = load(0);
  Total totals[sizeof...(Passes)];
  // It gives `visit` the first column of each chunk, and a function that runs the pass on a part.
  const auto for_each_chunk = [&](auto pass, const auto& visit) {
    if constexpr (Rows::kIsHeld) {
      visit(0, [&](int p) { return parts[p](pass, totals); });
    } else {
      for (Index begin = 0; begin < rows.length; begin += Rows::kChunk) {
        auto chunk = load(begin);
        visit(begin, [&](int p) {
          catch_up<decltype(pass)::kNumber>(chunk[p], totals);
          return chunk[p](pass, totals);
        });
      }
    }
  };
  (passes.run(rows, for_each_chunk, totals), ...);

  finish_with(totals[sizeof...(Passes) - 1], [&] {
    for_each_chunk(PassNumber<sizeof...(Passes)>(), [](Index, const auto& store) {
      TCHK_UNROLL
      for (int p = 0; p < Rows::kParts; ++p) store(p);
    });
  });
}

}  // namespace tchk::fused
