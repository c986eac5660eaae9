// Turns one row of attention's scores into weights, in shared memory. The generated body is as in
// rows.cuh, and its two passes are a softmax's.
#pragma once

#include "cuda/fused/matmul.cuh"
#include "cuda/fused/rows.cuh"

namespace tchk::fused {

// The row as the body sees it. Its weights replace its scores.
template <class T, int Lanes, bool HasGap>
struct Scores {
  using Part = Elements<T, Lanes, Lanes>;

  __device__ Part load(Index column, Guard all) const {
    return Part::load_aligned(row, slots.of(column), all);
  }
  __device__ void store(Index column, Guard all, const F32* weights) const {
    if (!all) return;
    uint16_t* const first = at<T>(row, slots.of(column));
    if constexpr (Lanes == 1) {
      *first = T::of(weights[0].value).bits();
    } else {
      const auto pair = [&](int k) { return rounded(T(), weights[2 * k], weights[2 * k + 1]); };
      *reinterpret_cast<uint4*>(first) = {pair(0), pair(1), pair(2), pair(3)};
    }
  }
  __device__ void clear(Index column, Guard all) const {
    store(column, all, PerLane<F32, Lanes>{}.each);
  }

  char* row;
  Slots<HasGap> slots;
};

// NaN if either is.
__device__ inline float larger_or_nan(float a, float b) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}

// A team takes the row in spans, of which each thread has eight elements: one vector, or eight
// parts of one lane. Only the last span is not full. `MaySkip` if a term of 0 gives a weight of 0.
template <int Team, int Spans, int Lanes, bool MaySkip>
struct Weights {
  static constexpr int kTeam = Team, kLanes = Lanes, kParts = kInVector / Lanes;
  static constexpr int kSpan = Team * kInVector, kLength = Spans * kSpan;
  // The floats of a team's stage, and of each half. Its gaps keep a warp's reads in different
  // banks.
  static constexpr int kHalf = 4 * Team + Team / 2, kStage = Lanes == 1 ? 0 : 2 * kHalf;
  // The `expf` of any less is 0.
  static constexpr float kUnderflow = -110;

  using Terms = PerLane<float, kInVector>;

  static __device__ Index member() { return threadIdx.x % Team; }
  static __device__ Index column_of(int part) { return (part * Team + member()) * Lanes; }

  // The span's terms that are `Team` apart, from the member's on.
  static __device__ __forceinline__ Terms dealt_out(Terms own, float* stage) {
    if constexpr (Lanes > 1) {
      __syncwarp();
      TCHK_EACH_LANE(2) {
        reinterpret_cast<float4*>(stage + k * kHalf)[member()] = {own[4 * k], own[4 * k + 1],
                                                                  own[4 * k + 2], own[4 * k + 3]};
      }
      __syncwarp();
      const float* first = stage + member() / 4 % 2 * kHalf + member() / 8 * 4 + member() % 4;
      TCHK_EACH_LANE(kInVector) own[k] = first[k * Team / 2];
    }
    return own;
  }

  template <class Body, class Scores>
  static __device__ __forceinline__ void run(const Body& body, Index row, Scores scores,
                                             float* stage) {
    const auto guard_of = [&](int part) -> Guard {
      const bool exists = part < (Spans - 1) * kParts || column_of(part) < scores.slots.keys;
      return exists ? (1u << Lanes) - 1 : 0;
    };
    auto parts = each_of<Spans * kParts>(
        [&](int part) { return body(row, column_of(part), guard_of(part), scores); });
    Total totals[2];
    const auto terms_of = [&](int span, auto pass, float absent) {
      Terms terms;
      TCHK_UNROLL
      for (int p = 0; p < kParts; ++p) {
        const int part = span * kParts + p;
        const auto own = parts[part](pass, totals);
        TCHK_EACH_LANE(Lanes) terms[p * Lanes + k] = guard_of(part) ? own[k] : absent;
      }
      return terms;
    };

    const float lowest = F32Codec::decode(0xff800000);
    float tops[Spans], top = lowest;
    TCHK_UNROLL
    for (int span = 0; span < Spans; ++span) {
      const Terms terms = terms_of(span, PassNumber<0>(), lowest);
      tops[span] = terms[0];
      TCHK_EACH_LANE(kInVector - 1) tops[span] = larger_or_nan(tops[span], terms[k + 1]);
      top = larger_or_nan(top, tops[span]);
    }
    totals[0] = total_of(merged_in_halves<Team, 1>(top, larger_or_nan));

    // aten's 32 threads each add every 32nd term. A member stands in for those that are `Team`
    // apart.
    constexpr int kSums = kWarpSize / Team;
    float sums[kSums] = {};
    SumOfShares<F32> own;
    bool is_hidden[Spans];
    TCHK_UNROLL
    for (int span = 0; span < Spans; ++span) {
      const float gap = tops[span] - F32Codec::decode(totals[0].bits[0]);
      is_hidden[span] = MaySkip && span > 0 && __all_sync(~0u, gap < kUnderflow);
      if (is_hidden[span]) continue;
      const Terms terms = terms_of(span, PassNumber<1>(), 0), dealt = dealt_out(terms, stage);
      TCHK_EACH_LANE(kInVector) {
        own.add({terms[k]}, 0);
        sums[k % kSums] = __fadd_rn(sums[k % kSums], dealt[k]);
      }
    }
    TCHK_UNROLL
    for (int half = kSums / 2; half > 0; half /= 2) {
      TCHK_EACH_LANE(half) sums[k] += sums[k + half];
    }
    own.sum = merged_in_halves<Team, 1>(sums[0]);
    totals[1] = own.total(0);

    finish_with(totals[1], [&] {
      TCHK_UNROLL
      for (int part = 0; part < Spans * kParts; ++part) {
        is_hidden[part / kParts] ? scores.clear(column_of(part), guard_of(part))
                                 : parts[part](PassNumber<2>(), totals);
      }
    });
  }
};

}  // namespace tchk::fused
