// The compaction engine, as templates over a sink. A Sink has
//   static constexpr int kResidentBlocks; // for emit_from_tiles: trades registers for occupancy
//   void consume(const WarpSpan&) const;  // called by whole warps
//   void finish(int64_t total) const;     // called by every thread of the grid
#pragma once

#include "cuda/compact/pack.cuh"
#include "cuda/compact/span.cuh"
#include "cuda/compact/tuning.h"

namespace tchk::kernels {

// For launch bounds, which must not ask for more blocks than the GPU can hold.
constexpr int resident_tiles(int wanted) {
  return std::min(wanted, kMaxResidentThreads / kTileThreads);
}

template <class Indexer>
struct Flags {
  explicit Flags(const Compaction& compaction)
      : data(compaction.flags.data),
        width(compaction.flags.width),
        significant(compaction.significant),
        extent{compaction.flags.layout.numel(), compaction.plan.lead, compaction.plan.consecutive},
        indexer(compaction.flags.layout) {}

  const void* data;
  int width;
  Pattern significant;
  Extent extent;
  Indexer indexer;
};

template <class T, class Indexer>
struct IsNonzero {
  using Element = T;
  const Flags<Indexer>& flags;

  __device__ __forceinline__ uint32_t vector(int64_t position) const {
    // Read once, so it should not push the packed bits out of the cache.
    auto vec = Vector<T>::load_streaming(static_cast<const T*>(flags.data) + position);
#pragma unroll
    for (int i = 0; i < vec.kWords; ++i) vec.words[i] &= flags.significant.words[i];
    return vec.nonzero_bits();
  }

  template <int Count>
  __device__ __forceinline__ void test(const uint64_t (&positions)[Count],
                                       bool (&results)[Count]) const {
    uint64_t offsets[Count][1];
    flags.indexer.locate(positions, offsets);
#pragma unroll
    for (int k = 0; k < Count; ++k) {
      const T element = static_cast<const T*>(flags.data)[offsets[k][0]];
      results[k] = any_bit(element & from_pattern<T>(flags.significant));
    }
  }
};

template <class T, class Indexer>
constexpr int kLoadsAtOnce = tuning::sink_loads(sizeof(T), kIsConsecutive<Indexer>);

// Calls `pad(row)` for the rows from `total` up to the capacity, shared over the grid.
template <class Pad>
__device__ __forceinline__ void for_each_padding_row(OutputRows rows, int64_t total,
                                                     const Pad& pad) {
  if (!rows.padded) return;
  const int64_t thread = int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  for (int64_t row = (total & -kWarpSize) + thread; row < rows.capacity;
       row += int64_t{gridDim.x} * blockDim.x) {
    if (row >= total) pad(row);
  }
}

// What `count` leaves in the scratch. A tile is kept as a bit per element or, if it is sparse, as
// the list of its selected positions, which is far less to write and read back.
struct RankedTiles {
  static constexpr int kSparsity = tuning::kListedTileSparsity;
  static_assert(kMaxTileElements / kSparsity <= kStripElements, "one warp holds a tile's list");

  explicit RankedTiles(const Compaction& compaction)
      : ranks(static_cast<int64_t*>(compaction.scratch)),
        words(reinterpret_cast<uint32_t*>(ranks + compaction.plan.rank_bytes() / sizeof(int64_t))),
        tiles(compaction.plan.tiles),
        warp_strips(compaction.plan.warp_strips),
        lead(compaction.plan.lead),
        sparse_below(compaction.keeps_every_bit ? 0 : compaction.plan.tile_elements() / kSparsity) {
  }

  __device__ __forceinline__ uint32_t* words_of(int64_t tile) const {
    return words + tile * warp_strips * kTileThreads;
  }
  __device__ __forceinline__ uint16_t* list_of(int64_t tile) const {
    return reinterpret_cast<uint16_t*>(words_of(tile));
  }

  // The rank of each tile's first selected element, and then the total.
  int64_t* ranks;
  uint32_t* words;
  int64_t tiles;
  int warp_strips;
  int lead;
  int sparse_below;
};

// The emitting grid visits each tile twice, and one of the two visits does the work. Its first
// blocks take the sparse tiles, one to a warp. Each later block takes a dense tile.
TCHK_HOST_DEVICE int64_t sparse_blocks(int64_t tiles) { return ceil_div(tiles, kTileWarps); }

// This warp's span, which may select nothing. Every thread of the block calls it.
__device__ __forceinline__ WarpSpan own_span(const RankedTiles& ranked, PositionList& list) {
  WarpSpan span = {nullptr, 0, 0, 0, 0, ranked.ranks[ranked.tiles], list};
  const int64_t dense_block = blockIdx.x - sparse_blocks(ranked.tiles);
  const bool takes_sparse = dense_block < 0;
  // The bits that were packed last are the likeliest to be in the cache still.
  const int64_t tile =
      takes_sparse ? int64_t{blockIdx.x} * kTileWarps + warp_id() : ranked.tiles - 1 - dense_block;
  if (tile < 0 || tile >= ranked.tiles) return span;
  span.rank = ranked.ranks[tile];
  const auto in_tile = static_cast<int>(ranked.ranks[tile + 1] - span.rank);
  if (takes_sparse != (in_tile < ranked.sparse_below)) return span;

  const int strips_before = takes_sparse ? 0 : warp_id() * ranked.warp_strips;
  span.position =
      (tile * kTileWarps * ranked.warp_strips + strips_before) * kStripElements - ranked.lead;
  if (takes_sparse) {
    span.selected = in_tile;
    for (int i = lane_id(); i < in_tile; i += kWarpSize) list[i] = ranked.list_of(tile)[i];
    return span;
  }
  span.words = ranked.words_of(tile) + strips_before * kWarpSize + lane_id();
  span.strips = ranked.warp_strips;
  int mine = 0;
#pragma unroll
  for (int strip = 0; strip < kMaxWarpStrips; ++strip) {
    if (strip < span.strips) mine += __popc(span.words[strip * kWarpSize]);
  }
  span.selected = warp_sum(mine);
  span.rank += sum_over_warps(span.selected).before;
  return span;
}

template <class Sink>
__global__ void __launch_bounds__(kTileThreads, resident_tiles(Sink::kResidentBlocks))
    emit_tiles(const RankedTiles ranked, const __grid_constant__ Sink sink) {
  __shared__ PositionList lists[kTileWarps];
  const WarpSpan span = own_span(ranked, lists[warp_id()]);
  if (span.selected > 0) sink.consume(span);
  sink.finish(span.total);
}

// Sinks that only ever follow a mask are not compiled for the other widths.
enum class FlagWidth { kOneByte, kAny };

// Packs, ranks and emits a small input. Each warp takes one strip, and the bits stay in shared
// memory.
template <FlagWidth Width, class Sink>
__global__ void __launch_bounds__(kMaxSingleLaunchWarps* kWarpSize, 1)
    compact_in_one_block(const __grid_constant__ Flags<WholeIndexer<1>> flags, int64_t* total,
                         const __grid_constant__ Sink sink) {
  [[maybe_unused]] __shared__ PositionList lists[kMaxSingleLaunchWarps];
  __shared__ uint32_t words[kMaxSingleLaunchWarps * kWarpSize];
  const int first_bit = warp_id() * kStripElements;
  const auto pack = [&](auto bits) {
    return pack_strip(IsNonzero<decltype(bits), WholeIndexer<1>>{flags}, flags.extent, first_bit);
  };
  if constexpr (Width == FlagWidth::kAny) {
    words[threadIdx.x] = with_bits(flags.width, pack);
  } else {
    words[threadIdx.x] = pack(uint8_t{});
  }
  const int selected = warp_sum(__popc(words[threadIdx.x]));
  const BlockSums sums = sum_over_warps(selected);
  if (threadIdx.x == 0 && total) publish(total, sums.total);
  if (selected > 0) {
    sink.consume({words + threadIdx.x, 1, first_bit - flags.extent.lead, sums.before, selected,
                  sums.total, lists[warp_id()]});
  }
  sink.finish(sums.total);
}

inline int64_t padding_threads(OutputRows rows) {
  constexpr int64_t kMaxThreads = 1 << 28;
  return rows.padded ? std::min(ceil_div(rows.capacity, tuning::kPaddingRowsPerThread), kMaxThreads)
                     : 0;
}

template <FlagWidth Width, class Sink>
Status emit_in_one_block(const Compaction& compaction, const Sink& sink, OutputRows rows,
                         Stream stream) {
  const TilePlan& plan = compaction.plan;
  const int64_t warps =
      std::clamp<int64_t>(padding_threads(rows) / kWarpSize, plan.strips, kMaxSingleLaunchWarps);
  compact_in_one_block<Width><<<1, static_cast<unsigned>(warps) * kWarpSize, 0, stream>>>(
      Flags<WholeIndexer<1>>(compaction), compaction.total, sink);
  return launched();
}

template <class Sink>
Status emit_from_tiles(const Compaction& compaction, const Sink& sink, OutputRows rows,
                       Stream stream) {
  const TilePlan& plan = compaction.plan;
  const int64_t blocks = std::max(sparse_blocks(plan.tiles) + plan.tiles,
                                  ceil_div(padding_threads(rows), kTileThreads));
  emit_tiles<<<static_cast<unsigned>(blocks), kTileThreads, 0, stream>>>(RankedTiles(compaction),
                                                                         sink);
  return launched();
}

}  // namespace tchk::kernels
