// Simplifies an indexed copy, and chooses its kernel.
#pragma once

#include <optional>

#include "cuda/core/bands.h"
#include "cuda/core/indexer.h"
#include "cuda/index/indexed_copy.h"
#include "cuda/index/tuning.h"

namespace tchk::kernels {

// The same copy, in the order that suits memory best.
inline IndexedCopy::Shape best_order(const IndexedCopy& copy) {
  using Dim = IndexedCopy::Shape::Dim;
  const IndexedCopy::Shape& layout = copy.layout;
  const int64_t pick_stride = copy.pick_strides[IndexedCopy::kTarget];
  const auto in_target_order = [&](int64_t indexed_stride) {
    return layout.sorted_by([&](const Dim& dim) {
      const int64_t stride = dim.strides[IndexedCopy::kTarget];
      return stride != 0 ? stride : indexed_stride;
    });
  };
  const IndexedCopy::Shape usual = in_target_order(pick_stride);
  if (layout.ndim() == 0 || usual[0].strides[IndexedCopy::kIndex] == 0 ||
      pick_stride * copy.bound * copy.width <= kGpuLineBytes) {
    return usual;
  }
  // A scatter of single elements writes at random in any order, so it had better read in order.
  const int leader =
      layout.reach(IndexedCopy::kSource) > 0 ? IndexedCopy::kSource : IndexedCopy::kIndex;
  return layout.ordered_by(leader)[0].strides[IndexedCopy::kTarget] == 0 ? in_target_order(0)
                                                                         : usual;
}

// Whether one index picks the whole innermost dimension, and that is consecutive in the target.
inline bool has_runs(const IndexedCopy& copy) {
  return copy.layout.ndim() > 0 && copy.layout[0].strides[IndexedCopy::kTarget] == 1 &&
         copy.layout[0].strides[IndexedCopy::kIndex] == 0;
}

// Regroups runs into the widest elements that every address allows.
inline void widen(IndexedCopy& copy) {
  const IndexedCopy::Shape& layout = copy.layout;
  if (!has_runs(copy) || (copy.source && layout[0].strides[IndexedCopy::kSource] != 1)) return;
  const uint64_t combined = layout[0].size | copy.pick_strides[0] | copy.pick_strides[1] |
                            layout.stride_bits(0) | layout.stride_bits(1);
  const int unit =
      widest_access(combined * copy.width | address_of(copy.target) | address_of(copy.source));
  const int shift = ceil_log2(unit / copy.width);

  IndexedCopy::Shape wider;
  wider.push(layout[0].size >> shift, layout[0].strides);
  for (int d = 1; d < layout.ndim(); ++d) {
    const auto& [target, source, index] = layout[d].strides;
    wider.push(layout[d].size, {target >> shift, source >> shift, index});
  }
  copy.layout = wider;
  copy.width = unit;
  for (int64_t& pick_stride : copy.pick_strides) pick_stride >>= shift;
}

// For a source that is transposed.
inline std::optional<Bands> bands_of(const IndexedCopy& copy) {
  constexpr int kSource = IndexedCopy::kSource;
  return find_bands(copy.layout, [&](int d) {
    const auto& strides = copy.layout[d].strides;
    // A dimension that moves only the index stays within the indexed one.
    const bool is_picked = strides[kSource] == 0 && strides[IndexedCopy::kIndex] != 0;
    return (is_picked ? copy.pick_strides[kSource] : strides[kSource]) * copy.width;
  });
}

// Calls `visit` with simple copies that add up to this one. Each is in its best order and width,
// and has a layout that 32 bits can index.
template <class Visit>
Status for_each_simple_copy(IndexedCopy copy, const Visit& visit,
                            int64_t max_in_piece = kPieceLimits.elements) {
  using Shape = IndexedCopy::Shape;
  copy.layout = best_order(copy);
  widen(copy);
  const auto visit_piece = [&](const Shape& layout, const Shape::Offsets& offsets) {
    if (&layout == &copy.layout) return visit(copy);
    IndexedCopy piece = copy;
    piece.layout = layout;
    piece.target = static_cast<char*>(copy.target) + offsets[0] * copy.width;
    piece.source = static_cast<const char*>(copy.source) + offsets[1] * copy.width;
    piece.index = static_cast<const char*>(copy.index) + offsets[2] * copy.index_width;
    // A cut can remove the one odd length or stride.
    widen(piece);
    return visit(piece);
  };
  const auto visit_pieces = [&](const Shape& layout, const Shape::Offsets& offsets) {
    return for_each_piece(layout, {kMaxWholeDims, max_in_piece}, visit_piece, offsets);
  };
  const std::optional<Bands> bands = bands_of(copy);
  return bands ? visit_in_bands(copy.layout, *bands, visit_pieces) : visit_pieces(copy.layout, {});
}

// The rest take a copy that is simple.

inline bool is_worth_tiling(const IndexedCopy& copy) {
  return copy.width <= 4 && copy.layout.numel() * copy.width >= tuning::kMinBytesToTileRows;
}

inline bool has_long_ragged_runs(const IndexedCopy& copy) {
  return is_worth_tiling(copy) && has_runs(copy) &&
         copy.layout[0].strides[IndexedCopy::kSource] <= 1 &&
         copy.layout[0].size * copy.width >= tuning::kMinIndexedRaggedRunBytes;
}

// For any copy, with a few elements for each thread.
struct IndexedElements {
  explicit IndexedElements(const IndexedCopy& copy)
      : indexer(copy.layout), numel(copy.layout.numel()) {}

  Indexer<uint32_t, IndexedCopy::kOperands, kMaxWholeDims> indexer;
  uint32_t numel;
};

// For a gather along the innermost dimension, whose rows a block first fetches to shared memory.
// A row of the source has `bound` elements, and one of the target has `columns`.
struct FetchedRows {
  static constexpr int kMaxRows = tuning::kFetchedTileBytes / tuning::kMinFetchedRowBytes;
  // With the list of rows, this is within what a kernel gets without opting in to more.
  static constexpr int kMaxRowBytes = 46 << 10;

  static bool suit(const IndexedCopy& copy) {
    if (!is_worth_tiling(copy) || copy.pick_strides[IndexedCopy::kSource] != 1) return false;
    const auto& [columns, strides] = copy.layout[0];
    const int64_t row_bytes = copy.bound * copy.width;
    return strides[IndexedCopy::kSource] == 0 && strides[IndexedCopy::kTarget] == 1 &&
           row_bytes >= tuning::kMinFetchedRowBytes && row_bytes <= kMaxRowBytes &&
           columns * tuning::kFetchedRowSparsity >= copy.bound &&
           columns <= copy.bound * tuning::kFetchedRowReuse;
  }

  explicit FetchedRows(const IndexedCopy& copy)
      : starts(copy.layout, /*first_dim=*/1),
        columns(copy.layout[0].size),
        rows(copy.layout.numel() / columns),
        index_stride(copy.layout[0].strides[IndexedCopy::kIndex]),
        rows_share_index(copy.layout.with_size(0, 1).reach(IndexedCopy::kIndex) == 0),
        source_bytes((copy.layout.reach(IndexedCopy::kSource) + copy.bound) * copy.width) {
    const uint64_t combined =
        address_of(copy.source) | copy.layout.stride_bits(IndexedCopy::kSource) * copy.width;
    const int max_lead = kVectorBytes - widest_access(combined);
    row_vectors = Divider<uint32_t>(ceil_div(max_lead + copy.bound * copy.width, kVectorBytes));
    tile_rows = std::max<int>(1, tuning::kFetchedTileBytes / kVectorBytes / row_vectors.divisor());
    lane_bits = std::min(ceil_log2(std::max<int64_t>(columns / tuning::kFetchedAtOnce, kWarpSize)),
                         ceil_log2(tuning::kIndexThreads));
  }

  int shared_bytes() const { return tile_rows * row_vectors.divisor() * kVectorBytes; }

  Indexer<uint32_t, IndexedCopy::kOperands, kMaxWholeDims> starts;
  uint32_t columns;
  uint32_t rows;
  uint32_t index_stride;
  bool rows_share_index;
  int64_t source_bytes;
  // The aligned vectors that cover any row.
  Divider<uint32_t> row_vectors;
  uint32_t tile_rows;
  // Two to this power of adjacent threads take one row.
  int lane_bits;
};

}  // namespace tchk::kernels
