// Shares the runs of a target among threads, in 16-byte vectors that are aligned on the target's
// address. Operand 0 is the target, and a run is the layout's innermost dimension.
//
// A run is cut into a head, whole vectors and a tail. A group of adjacent threads takes a segment
// of the run, and its lanes take the vectors in turn. So the group's accesses coalesce, and each
// thread works out its run's offsets once for several vectors.
//
// Take a run of 21 floats that starts 4 bytes past a 32-byte boundary, a group of 2 lanes, and 4
// vectors to a thread:
//
//   elements   (-1)  0  1  2 | 3  4  5  6 | 7  8  9 10 | 11 12 13 14 | 15 16 17 18 | 19 20
//   part             head    | vector     | vector     | vector      | vector      | tail
//   lane, k          (0, 0)  | 1, 0       | 0, 1       | 1, 1        | 0, 2        | (1, 2)
//
// Counting starts at the boundary, so lane 0 has `first` = -1 and lane 1 has 3, both with `spacing`
// 8. The vectors in brackets stick out of the run, so `has_vector` is false for them. Their
// elements are the run's five edges, which the lanes take one at a time.
#pragma once

#include "cuda/core/indexer.h"
#include "cuda/select/tuning.h"

namespace tchk::kernels {

// One thread's part of a run.
template <int N>
struct RunShare {
  // Where the run starts in each operand.
  uint32_t offsets[N];
  // Zero for a thread that is past the last run.
  int length;
  int vector_elements;
  // The thread's vectors start at elements `first + k * spacing`. Some may lie outside the run.
  int first;
  int spacing;
  // The thread's head and tail elements are `edge(i)` for i = first_edge, + lanes, .. < edges.
  int first_edge;
  int edges;
  int head;
  int lanes;

  TCHK_HOST_DEVICE int vector_start(int k) const { return first + k * spacing; }
  TCHK_HOST_DEVICE bool has_vector(int k) const {
    return vector_start(k) >= 0 && vector_start(k) + vector_elements <= length;
  }
  TCHK_HOST_DEVICE int edge(int i) const { return i < head ? i : length - edges + i; }
};

using tuning::MinRunBytes;

struct TileShape {
  int vectors_per_thread;
  // A granule is an aligned block of the target that a kernel skips or writes as a whole: a sector
  // of GPU memory, or a host line. This many adjacent lanes, a power of two up to 4, get its
  // vectors.
  int granule_lanes;
};

template <int N>
class RunTiling {
 public:
  // Whether runs are consecutive in the target, and long enough to gain from vectors.
  static bool suits(const Layout<N>& layout, const void* target, int width, MinRunBytes shortest) {
    if (layout.ndim() == 0 || layout[0].strides[0] != 1 || layout[0].size < 4) return false;
    const bool ragged = run_alignment(layout, target, width) < kVectorBytes;
    return layout[0].size * width >= (ragged ? shortest.ragged_bytes : shortest.aligned_bytes);
  }

  RunTiling(const Layout<N>& layout, const void* target, int width, TileShape shape)
      : runs_(layout, /*first_dim=*/1),
        target_(address_of(target)),
        length_(static_cast<int>(layout[0].size)),
        vectors_per_thread_(shape.vectors_per_thread) {
    const int64_t run_bytes = layout[0].size * width;
    // Vectors are counted from the last multiple of `origin` before the run's first byte.
    const int origin = run_bytes >= tuning::kLineAlignedRunBytes
                           ? kGpuLineBytes
                           : shape.granule_lanes * kVectorBytes;
    origin_mask_ = origin - 1;
    const int max_lead = origin - std::min(origin, start_alignment(layout, target, width));
    const int64_t vectors = (max_lead + run_bytes) / kVectorBytes;
    lane_bits_ = std::clamp(ceil_log2(ceil_div(vectors, vectors_per_thread_)),
                            ceil_log2(shape.granule_lanes), ceil_log2(kWarpSize));
    const int64_t runs = layout.numel() / length_;
    const int64_t segments = ceil_div(vectors, int64_t{vectors_per_thread_} << lane_bits_);
    segments_ = Divider<uint32_t>(segments);
    groups_ = static_cast<uint32_t>(runs * segments);
    ragged_ = run_alignment(layout, target, width) < kVectorBytes;
  }

  int64_t threads() const { return int64_t{groups_} << lane_bits_; }

  TCHK_HOST_DEVICE RunShare<N> share(uint32_t thread, int width) const {
    RunShare<N> share;
    uint32_t group = thread >> lane_bits_;
    share.length = group < groups_ ? length_ : 0;
    const auto segment = static_cast<int>(segments_.divide(group));
    runs_.locate(group, share.offsets);

    const int per_vector = kVectorBytes / width;
    const uint32_t address = static_cast<uint32_t>(target_) + share.offsets[0] * width;
    const int lead = static_cast<int>((address & origin_mask_) / width);
    share.lanes = 1 << lane_bits_;
    const int lane = static_cast<int>(thread) & (share.lanes - 1);
    share.vector_elements = per_vector;
    share.spacing = per_vector << lane_bits_;
    share.first = segment * vectors_per_thread_ * share.spacing + lane * per_vector - lead;

    share.first_edge = lane;
    share.head = -lead & (per_vector - 1);
    const bool owns_edges = ragged_ && segment == 0 && share.length > 0;
    share.edges = owns_edges ? share.head + ((length_ - share.head) & (per_vector - 1)) : 0;
    return share;
  }

 private:
  // The largest power of two, up to a GPU line, that divides the address of every run.
  static int start_alignment(const Layout<N>& layout, const void* target, int width) {
    return alignment_of(address_of(target) | layout.stride_bits(0) * width, kGpuLineBytes);
  }

  static int run_alignment(const Layout<N>& layout, const void* target, int width) {
    return widest_access(start_alignment(layout, target, width) | layout[0].size * width);
  }

  PieceIndexer<N> runs_;
  // Of each run.
  Divider<uint32_t> segments_;
  uintptr_t target_;
  uint32_t origin_mask_;
  uint32_t groups_;
  int length_;
  int vectors_per_thread_;
  int lane_bits_;
  bool ragged_;
};

}  // namespace tchk::kernels
