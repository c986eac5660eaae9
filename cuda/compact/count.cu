// The counting half of compaction. The sinks are in nonzero.cu and masked_*.cu.
#include "cuda/compact/engine.cuh"

#include "cuda/compact/tuning.h"
#include "cuda/core/scan.cuh"

namespace tchk::kernels {
namespace {

template <class T, class Indexer>
constexpr int kResidentBlocks =
    resident_tiles(tuning::pack_blocks(sizeof(T) == 1 && kIsConsecutive<Indexer>));

// Packs the block's tile, and hands each word to `keep(place_in_tile, word)`. Warps take turns, so
// that the block reads one stretch of memory at a time.
template <class T, class Indexer, class Keep>
__device__ __forceinline__ void pack_tile(const Flags<Indexer>& flags, int warp_strips,
                                          const Keep& keep) {
  const int strips = kTileWarps * warp_strips;
#pragma unroll 1
  for (int strip = warp_id(); strip < strips; strip += kTileWarps) {
    const int64_t first_bit = (int64_t{blockIdx.x} * strips + strip) * kStripElements;
    keep(strip * kWarpSize + lane_id(),
         pack_strip(IsNonzero<T, Indexer>{flags}, flags.extent, first_bit));
  }
}

// Counts the tile whose bits the block has just put in `words`, and keeps it as bits or as a list.
__device__ __forceinline__ void keep_tile(const uint32_t* words, const RankedTiles& ranked) {
  const int length = kTileThreads * ranked.warp_strips;
  __syncthreads();

  // Each thread now takes consecutive words. Bit w of `occupied` says that its word w is not zero.
  const int first = threadIdx.x * kMaxWarpStrips;
  int mine = 0;
  uint32_t occupied = 0;
  if (first < length) {
#pragma unroll
    for (int w = 0; w < kMaxWarpStrips; w += Vector<uint32_t>::kWords) {
      const auto vec = Vector<uint32_t>::load_aligned(words + first + w);
      occupied |= vec.nonzero_bits() << w;
      for (const uint32_t word : vec.words) mine += __popc(word);
    }
  }
  const BlockSums sums = sum_over_threads(mine);
  if (threadIdx.x == 0) ranked.ranks[blockIdx.x] = sums.total;

  if (sums.total >= ranked.sparse_below) {
    uint32_t* kept = ranked.words_of(blockIdx.x);
    for (int w = threadIdx.x; w < length; w += kTileThreads) kept[w] = words[w];
    return;
  }
  uint16_t* list = ranked.list_of(blockIdx.x);
#pragma unroll 1
  for (int at = sums.before; occupied != 0; occupied &= occupied - 1) {
    const int w = first + __ffs(occupied) - 1;
#pragma unroll 1
    for (uint32_t word = words[w]; word != 0; word &= word - 1) {
      list[at++] = static_cast<uint16_t>(w * 32 + __ffs(word) - 1);
    }
  }
  // Reading a sector that is only partly written would fetch the rest from memory.
  constexpr int kPerSector = kSectorBytes / sizeof(*list);
  if (threadIdx.x < (-sums.total & (kPerSector - 1))) list[sums.total + threadIdx.x] = 0;
}

template <class T, class Indexer>
__global__ void __launch_bounds__(kTileThreads, kResidentBlocks<T, Indexer>)
    pack_tiles(const __grid_constant__ Flags<Indexer> flags, const RankedTiles ranked) {
  __shared__ alignas(kVectorBytes) uint32_t words[kMaxTileElements / 32];
  pack_tile<T>(flags, ranked.warp_strips, [&](int place, uint32_t word) { words[place] = word; });
  keep_tile(words, ranked);
}

template <class T, class Indexer>
__global__ void __launch_bounds__(kTileThreads, kResidentBlocks<T, Indexer>)
    add_up_tiles(const __grid_constant__ Flags<Indexer> flags, int warp_strips, int64_t* total) {
  int mine = 0;
  pack_tile<T>(flags, warp_strips, [&](int, uint32_t word) { mine += __popc(word); });
  const int in_tile = sum_over_warps(warp_sum(mine)).total;
  if (threadIdx.x == 0) atomicAdd(reinterpret_cast<unsigned long long*>(total), in_tile);
}

// Calls `launch(element, flags)` with the types that the input needs.
template <class Launch>
Status with_flags(const Compaction& compaction, const Launch& launch) {
  const TilePlan& plan = compaction.plan;
  return with_bits(compaction.flags.width, [&](auto element) {
    const auto launch_with = [&](auto indexer) {
      launch(element, Flags<decltype(indexer)>(compaction));
      return launched();
    };
    // Packing strided flags is bound by the arithmetic of finding them.
    const bool is_narrow = !plan.consecutive && NarrowIndexer::fits(compaction.flags.layout);
    return is_narrow ? launch_with(NarrowIndexer()) : with_indexer(plan.consecutive, launch_with);
  });
}

struct DiscardSink {
  __device__ void consume(const WarpSpan&) const {}
  __device__ void finish(int64_t) const {}
};

}  // namespace

Status count(const Compaction& compaction, Stream stream) {
  if (compaction.scratch == nullptr) {
    return emit_in_one_block<FlagWidth::kAny>(compaction, DiscardSink{}, {}, stream);
  }
  const TilePlan& plan = compaction.plan;
  const RankedTiles ranked(compaction);
  const Status counted = with_flags(compaction, [&](auto element, const auto& flags) {
    pack_tiles<decltype(element)>
        <<<static_cast<unsigned>(plan.tiles), kTileThreads, 0, stream>>>(flags, ranked);
  });
  if (!counted.ok()) return counted;
  return exclusive_scan(ranked.ranks, plan.tiles, compaction.total, stream);
}

Status count_only(const Sequence& flags, const Pattern& significant, int64_t* total,
                  Stream stream) {
  const Compaction compaction(flags, significant, total);
  const TilePlan& plan = compaction.plan;
  if (plan.fits_one_block()) return count(compaction, stream);
  const Status cleared = {cudaMemsetAsync(total, 0, sizeof(int64_t), stream)};
  if (!cleared.ok()) return cleared;
  const int warp_strips = std::min(plan.warp_strips, tuning::kCountOnlyWarpStrips);
  const unsigned tiles = blocks_for(plan.strips, kTileWarps * warp_strips);
  return with_flags(compaction, [&](auto element, const auto& typed_flags) {
    add_up_tiles<decltype(element)>
        <<<tiles, kTileThreads, 0, stream>>>(typed_flags, warp_strips, total);
  });
}

}  // namespace tchk::kernels
