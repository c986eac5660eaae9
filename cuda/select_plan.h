// Finds the layouts that have a select kernel or a tiling of their own. Both take a piece whose
// rows are consecutive in the target.
#pragma once

#include "cuda/select.h"

namespace tchk::kernels {

// The dimension along which some input is consecutive though it is scattered along the rows, or 0.
inline int transposed_dim(const SelectLayout& piece) {
  for (const int input : {Select::kSelected, Select::kOtherwise, Select::kMask}) {
    for (int d = 1; d < piece.rank() && piece[0].strides[input] >= 8; ++d) {
      if (piece[d].strides[input] == 1) return d;
    }
  }
  return 0;
}

// The outermost dimension whose planes all have the same mask and are worth filling together, or 0.
inline int repeated_dim(const SelectLayout& piece, int width) {
  constexpr int kFewestPlanes = 4;
  // A row fills a warp, and a plane a block.
  constexpr int kShortestRowBytes = kWarpSize * kChunkBytes;
  constexpr int kSmallestPlaneBytes = 4 * kShortestRowBytes;
  if (piece[0].size * width < kShortestRowBytes) return 0;
  for (int d = piece.rank() - 1; d > 0; --d) {
    const auto& [planes, strides] = piece[d];
    const bool lines_up = strides[Select::kTarget] * width % kSectorBytes == 0;
    if (strides[Select::kMask] == 0 && lines_up && planes >= kFewestPlanes &&
        piece.numel() / planes * width >= kSmallestPlaneBytes) {
      return d;
    }
  }
  return 0;
}

}  // namespace tchk::kernels
