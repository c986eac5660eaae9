// One warp's part in a matmul, on either kind of tensor core instruction.
#pragma once

#include "cuda/fused/warpgroup.cuh"

namespace tchk::fused {

// The fragments of a matmul's result that one warp has.
template <class T, int Step, int Tall, int Wide, bool IsInWarpgroup>
struct Portion {
  static constexpr int kTall = Tall, kRows = Tall * kSide, kColumns = Wide * kSide;
  // It then waits at the end of each `add`, which therefore should have many steps.
  static constexpr bool kIsInWarpgroup = IsInWarpgroup;

  template <int Steps>
  static __device__ __forceinline__ void load_left(Fragment (&left)[Steps][Tall], Matrix from,
                                                   int row, int column) {
    TCHK_EACH_LANE(Steps * Tall) {
      left[k / Tall][k % Tall] =
          left_factor(from, row + k % Tall * kSide, column + k / Tall * kSide);
    }
  }

  // The right factor starts at the tile's `row` and `column`.
  template <bool IsTransposed, int Steps, int Width>
  __device__ __forceinline__ void add(const Fragment (&left)[Steps][Tall], Tile<Width> tile,
                                      int row, int column) {
    if constexpr (IsInWarpgroup) {
      add_in_warpgroup<Steps, IsTransposed>(sums[0], left[0], tile, row, column);
    } else {
      TCHK_UNROLL
      for (int at = 0; at < Steps * Wide; ++at) {
        const int step = at / Wide, nth = at % Wide;
        const Fragment right =
            IsTransposed ? transposed_right_factor(tile, row + nth * kSide, column + step * kSide)
                         : right_factor(tile, row + step * kSide, column + nth * kSide);
        TCHK_EACH_LANE(Tall) sums[k][nth].add(left[step][k], right);
      }
    }
  }

  // Those that start before column `end`.
  __device__ __forceinline__ void store(Matrix to, int row, int column, int end) const {
    TCHK_UNROLL
    for (int nth = 0; nth < Wide && (nth == 0 || column + nth * kSide < end); ++nth) {
      TCHK_EACH_LANE(Tall) sums[k][nth].store(to, row + k * kSide, column + nth * kSide);
    }
  }

  Sums<T, Step> sums[Tall][Wide];
};

// `Tall` by `Wide` fragments, unless a warpgroup can multiply tiles of this `Width` in such steps.
template <class T, int Width, int Step, int Tall, int Wide,
          bool IsInWarpgroup = kHasWarpgroups && (Width > 32) && Step == kSide>
using PortionOf =
    Portion<T, Step, IsInWarpgroup ? 1 : Tall, IsInWarpgroup ? 4 : Wide, IsInWarpgroup>;

}  // namespace tchk::fused
