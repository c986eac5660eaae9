// Shares the rows of a target among threads, in 16-byte chunks that are aligned on the target's
// address. Operand 0 is the target, and a row is the layout's innermost dimension.
//
// A row is cut into a head, whole chunks and a tail. A group of adjacent threads takes a segment of
// the row, and its lanes take the chunks in turn. So the group's accesses coalesce, and each thread
// works out its row's offsets once for several chunks.
//
// Take a row of 21 floats that starts 4 bytes past a 32-byte boundary, a group of 2 lanes, and 4
// chunks to a thread:
//
//   elements   (-1)  0  1  2 | 3  4  5  6 | 7  8  9 10 | 11 12 13 14 | 15 16 17 18 | 19 20
//   part             head    | chunk      | chunk      | chunk       | chunk       | tail
//   lane, k          (0, 0)  | 1, 0       | 0, 1       | 1, 1        | 0, 2        | (1, 2)
//
// Counting starts at the boundary, so lane 0 has `first` = -1 and lane 1 has 3, both with `spacing`
// 8. The chunks in brackets stick out of the row, so `has_chunk` is false for them. Their elements
// are the row's five edges, which the lanes take one at a time.
#pragma once

#include "cuda/core/indexer.h"
#include "cuda/core/tuning.h"

namespace tchk::kernels {

// One thread's part of a row.
template <int N>
struct RowShare {
  // Where the row starts in each operand.
  uint32_t offsets[N];
  // Zero for a thread that is past the last row.
  int length;
  int chunk_elements;
  // The thread's chunks start at elements `first + k * spacing`. Some may lie outside the row.
  int first;
  int spacing;
  // The thread's head and tail elements are `edge(i)` for i = first_edge, + lanes, .. < edges.
  int first_edge;
  int edges;
  int head;
  int lanes;

  TCHK_HOST_DEVICE int chunk_start(int k) const { return first + k * spacing; }
  TCHK_HOST_DEVICE bool has_chunk(int k) const {
    return chunk_start(k) >= 0 && chunk_start(k) + chunk_elements <= length;
  }
  TCHK_HOST_DEVICE int edge(int i) const { return i < head ? i : length - edges + i; }
};

using tuning::ShortestRow;

struct TileShape {
  int chunks_per_thread;
  // A granule is an aligned block of the target that a kernel skips or writes as a whole: a sector
  // of GPU memory, or a host line. This many adjacent lanes, a power of two up to 8, get its
  // chunks.
  int granule_lanes;
  // Whether a warp spans many rows and little of each, for the sake of a transposed operand.
  bool down_columns = false;
};

template <int N>
class RowTiling {
 public:
  // Whether rows are consecutive in the target, and long enough to gain from chunks.
  static bool suits(const Layout<N>& layout, const void* target, int width, ShortestRow shortest) {
    if (layout.ndim() == 0 || layout[0].strides[0] != 1 || layout[0].size < 4) return false;
    const bool ragged = row_alignment(layout, target, width) < kChunkBytes;
    return layout[0].size * width >= (ragged ? shortest.ragged_bytes : shortest.aligned_bytes);
  }

  RowTiling(const Layout<N>& layout, const void* target, int width, TileShape shape)
      : rows_(layout, /*first_dim=*/1),
        target_(address_of(target)),
        length_(static_cast<int>(layout[0].size)),
        chunks_per_thread_(shape.chunks_per_thread),
        down_columns_(shape.down_columns) {
    const int64_t row_bytes = layout[0].size * width;
    // Chunks are counted from the last multiple of `origin` before the row's first byte.
    const int origin = row_bytes >= tuning::kLineAlignedRowBytes
                           ? kGpuLineBytes
                           : shape.granule_lanes * kChunkBytes;
    origin_mask_ = origin - 1;
    const int longest_lead = origin - std::min(origin, start_alignment(layout, target, width));
    const int64_t chunks = (longest_lead + row_bytes) / kChunkBytes;
    const int most_lanes = down_columns_ ? shape.granule_lanes : kWarpSize;
    lane_bits_ = std::clamp(ceil_log2(ceil_div(chunks, chunks_per_thread_)),
                            ceil_log2(shape.granule_lanes), ceil_log2(most_lanes));
    const int64_t rows = layout.numel() / length_;
    const int64_t segments = ceil_div(chunks, int64_t{chunks_per_thread_} << lane_bits_);
    group_divider_ = Divider<uint32_t>(down_columns_ ? rows : segments);
    groups_ = static_cast<uint32_t>(rows * segments);
    ragged_ = row_alignment(layout, target, width) < kChunkBytes;
  }

  int64_t threads() const { return int64_t{groups_} << lane_bits_; }

  TCHK_HOST_DEVICE RowShare<N> share(uint32_t thread, int width) const {
    RowShare<N> share;
    uint32_t slow = thread >> lane_bits_;
    share.length = slow < groups_ ? length_ : 0;
    const uint32_t fast = group_divider_.divide(slow);
    const int segment = static_cast<int>(down_columns_ ? slow : fast);
    rows_.locate(down_columns_ ? fast : slow, share.offsets);

    const int per_chunk = kChunkBytes / width;
    const uint32_t address = static_cast<uint32_t>(target_) + share.offsets[0] * width;
    const int lead = static_cast<int>((address & origin_mask_) / width);
    share.lanes = 1 << lane_bits_;
    const int lane = static_cast<int>(thread) & (share.lanes - 1);
    share.chunk_elements = per_chunk;
    share.spacing = per_chunk << lane_bits_;
    share.first = segment * chunks_per_thread_ * share.spacing + lane * per_chunk - lead;

    share.first_edge = lane;
    share.head = -lead & (per_chunk - 1);
    const bool owns_edges = ragged_ && segment == 0 && share.length > 0;
    share.edges = owns_edges ? share.head + ((length_ - share.head) & (per_chunk - 1)) : 0;
    return share;
  }

 private:
  // The largest power of two, up to a GPU line, that divides the address of every row.
  static int start_alignment(const Layout<N>& layout, const void* target, int width) {
    return alignment_of(address_of(target) | layout.stride_bits(0) * width, kGpuLineBytes);
  }

  static int row_alignment(const Layout<N>& layout, const void* target, int width) {
    return widest_access(start_alignment(layout, target, width) | layout[0].size * width);
  }

  PieceIndexer<N> rows_;
  // By the rows when going down columns, and otherwise by the segments of a row.
  Divider<uint32_t> group_divider_;
  uintptr_t target_;
  uint32_t origin_mask_;
  uint32_t groups_;
  int length_;
  int chunks_per_thread_;
  int lane_bits_;
  bool down_columns_;
  bool ragged_;
};

}  // namespace tchk::kernels
