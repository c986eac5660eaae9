// Compaction: find the non-zero elements of a tensor, rank them in logical order, and hand each
// (position, rank) pair to a sink. An element's position counts all the elements before it, and its
// rank only the selected ones: flags 0 1 1 0 1 give the pairs (1, 0), (2, 1) and (4, 2).
//
// A large input takes two calls. `count` packs the predicate into scratch and ranks its tiles, and
// each `emit_*` then works from that alone. A small input needs no scratch, and `count` only to
// size the output: each `emit_*` does everything in one launch, the count included.
#pragma once

#include <cstddef>

#include "cuda/compact/tuning.h"
#include "cuda/core/indexer.h"

namespace tchk::kernels {

// A strip is what a warp handles at a time: one 32-bit word of flags for each lane. A tile is what
// a block handles: one or more strips for each of its warps.
constexpr int kStripElements = kWarpSize * 32;
using tuning::kMaxSingleLaunchWarps;
using tuning::kMaxWarpStrips;
using tuning::kTileWarps;
constexpr int kTileThreads = kTileWarps * kWarpSize;
constexpr int kMaxTileElements = kTileWarps * kMaxWarpStrips * kStripElements;
constexpr int kMaxSingleLaunchElements = kMaxSingleLaunchWarps * kStripElements;
// More would not fit one grid. Only an expanded tensor can be that large.
constexpr int64_t kMaxCounted = int64_t{1} << 44;

// A tensor in logical order, of up to kMaxWholeDims dimensions.
struct Sequence {
  const void* data = nullptr;
  Layout<1> layout;
  int width = 0;
};

// The elements that come before `data` in its vector.
inline int vector_lead(const void* data, int width) {
  return static_cast<int>(address_of(data) % kVectorBytes) / width;
}

// How the flags of a sequence are shared among blocks.
struct TilePlan {
  TilePlan(const Sequence& flags, const Gpu& gpu)
      : consecutive(flags.layout.numel() > 0 && flags.layout.is_consecutive(0)) {
    lead = consecutive ? vector_lead(flags.data, flags.width) : 0;
    strips = std::max<int64_t>(1, ceil_div(flags.layout.numel() + lead, kStripElements));
    const int64_t min_warps = tuning::min_tile_threads(gpu) / kWarpSize;
    warp_strips = static_cast<int>(std::clamp<int64_t>(strips / min_warps, 1, kMaxWarpStrips));
    tiles = ceil_div(strips, kTileWarps * warp_strips);
  }

  int tile_elements() const { return kTileWarps * warp_strips * kStripElements; }
  bool fits_one_block() const { return strips <= kMaxSingleLaunchWarps; }
  size_t rank_bytes() const { return round_up((tiles + 1) * sizeof(int64_t), kGpuLineBytes); }
  size_t bit_bytes() const { return tiles * tile_elements() / 8; }
  // Two bytes for every 64 bits.
  size_t word_rank_bytes() const { return bit_bytes() / 4; }

  bool consecutive;
  // Unused bits before the first flag, which let consecutive flags be loaded as aligned vectors.
  int lead;
  int64_t strips;
  int warp_strips;
  int64_t tiles;
};

struct Compaction {
  // Plans for the current GPU.
  Compaction(const Sequence& flags, const Pattern& significant, int64_t* total)
      : flags(flags), plan(flags, current_gpu()), significant(significant), total(total) {}

  Sequence flags;
  TilePlan plan;
  // An element is selected if it has any of these bits. A float's sign is not among them.
  Pattern significant;
  // Receives the number selected. May be null or in pinned host memory.
  int64_t* total;
  // Null for a single launch. Otherwise `rank_bytes()` and then `bit_bytes()` of the plan.
  void* scratch = nullptr;
  // Whether sparse tiles too are kept as bits, in which any position can be looked up.
  bool keeps_every_bit = false;
};

// Rows beyond `capacity` are dropped.
struct OutputRows {
  int64_t capacity = 0;
  // Whether rows from the count to the capacity are filled with padding.
  bool padded = false;
};

// The coordinates of selected elements, one column per dimension.
struct Coordinates {
  static constexpr int kMaxDims = 25;

  int64_t* data = nullptr;
  const int64_t* sizes = nullptr;
  int ndim = 0;
  // Columns lie `capacity` apart.
  OutputRows rows;
  int64_t padding = 0;
};

// One tensor's selected elements. Padding is zero.
struct MaskedSelect {
  Sequence source;
  void* target = nullptr;
};

// Consecutive elements of `source` go to the selected positions of the target. If the source is
// too short, nothing is written.
struct MaskedScatter {
  void* target = nullptr;
  Layout<1> target_layout;
  Sequence source;
  bool assert_long_enough = false;
  // Whether nothing is written for a source that is too long either.
  bool needs_exact_length = false;
  // Otherwise unselected elements may be written back, which keeps sectors whole.
  bool writes_only_selected = false;
};

TCHK_LAUNCHER(count(const Compaction& compaction, Stream stream));
// Takes no scratch, and up to `kMaxCounted` flags. `total` is in GPU memory.
TCHK_LAUNCHER(count_only(const Sequence& flags, const Pattern& significant, int64_t* total,
                         Stream stream));

TCHK_LAUNCHER(emit_coordinates(const Compaction& compaction, const Coordinates& out,
                               Stream stream));
// The rest take flags one byte wide.
TCHK_LAUNCHER(emit_masked_selects(const Compaction& compaction, const MaskedSelect* selects,
                                  int length, OutputRows rows, Stream stream));
TCHK_LAUNCHER(emit_masked_scatter(const Compaction& compaction, const MaskedScatter& scatter,
                                  Stream stream));
// The same, but it writes in the order of the target's addresses. It needs a `count` that kept
// every bit, and `TilePlan::word_rank_bytes()` more of scratch.
TCHK_LAUNCHER(emit_masked_scatter_by_address(const Compaction& compaction,
                                             const MaskedScatter& scatter, void* word_ranks,
                                             Stream stream));

}  // namespace tchk::kernels
