// An order for a layout in which two operands are consecutive along different dimensions.
//
// In either one's order, the other takes a sector for each element, and the cache has lost that
// sector before its next element is due. A band is a few columns, followed down all rows. With
// bands of two, a matrix is visited so:
//
//   0  1 |  6  7 | 12
//   2  3 |  8  9 | 13
//   4  5 | 10 11 | 14        the last column fills no band
#pragma once

#include <optional>

#include "cuda/core/layout.h"
#include "cuda/core/tuning.h"

namespace tchk::kernels {

// Dimension `across` is cut into bands of `width`, each of which is followed along `down`.
// Dimensions inside both of those stay innermost.
struct Bands {
  int across;
  int64_t width;
  int down;
};

// For an operand that takes a sector for each element along the innermost dimension, and comes back
// to those sectors too late. `bytes_apart(d)` is its stride, and the layout is visited `times`
// over.
template <int N, class BytesApart>
std::optional<Bands> find_bands(const Layout<N>& layout, const BytesApart& bytes_apart,
                                int64_t times = 1) {
  if (layout.numel() * times < tuning::kMinElementsToBand || layout.ndim() == 0 ||
      bytes_apart(0) < kSectorBytes)
    return {};
  // The cache holds a small operand that is broadcast, too.
  int64_t span = 0;
  for (int d = 0; d < layout.ndim(); ++d) span += layout[d].size * bytes_apart(d);
  if (span < tuning::kMinElementsToBand / times) return {};
  int down = 1;
  while (down < layout.ndim() && (bytes_apart(down) == 0 || bytes_apart(down) >= kSectorBytes))
    ++down;
  if (down == layout.ndim() || layout.numel_inside(down) < tuning::kMinSectorsToBand) return {};
  // Short rows stay whole, and a band takes several.
  int across = 0;
  while (layout.numel_inside(across + 1) < tuning::kBandElements) ++across;
  const int64_t columns = layout[across].size;
  const int64_t width = ceil_div(tuning::kBandElements, layout.numel_inside(across));
  return {{across, columns < tuning::kMinBands * width ? columns : width, down}};
}

// Calls `visit(part, offsets)` on the whole bands, which have at most one dimension more than
// `layout`, and then on any columns that are left.
template <int N, class Visit>
Status visit_in_bands(const Layout<N>& layout, Bands bands, const Visit& visit) {
  const int64_t columns = layout[bands.across].size;
  const auto offsets_of = [&](int64_t column) {
    auto offsets = layout[bands.across].strides;
    for (int64_t& offset : offsets) offset *= column;
    return offsets;
  };
  const int64_t width = std::min(bands.width, columns), rest = columns % width;
  const int inside = std::min(bands.across, bands.down);

  Layout<N> banded;
  for (int d = 0; d < inside; ++d) banded.push(layout[d].size, layout[d].strides);
  banded.push(width, offsets_of(1));
  banded.push(layout[bands.down].size, layout[bands.down].strides);
  banded.push(columns / width, offsets_of(width));
  for (int d = inside; d < layout.ndim(); ++d) {
    if (d != bands.across && d != bands.down) banded.push(layout[d].size, layout[d].strides);
  }
  const Status status = visit(banded, offsets_of(0));
  if (!status.ok() || rest == 0) return status;
  return visit(layout.with_size(bands.across, rest), offsets_of(columns - rest));
}

}  // namespace tchk::kernels
