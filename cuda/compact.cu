// The counting half of compaction. The sinks are in nonzero.cu and masked_*.cu.
#include "cuda/compact.cuh"

#include "cuda/scan.cuh"

namespace tchk::kernels {
namespace {

template <class T, class Indexer>
__global__ void __launch_bounds__(kTileThreads, sizeof(T) == 1 && kIsConsecutive<Indexer> ? 8 : 4)
    pack_tiles(const __grid_constant__ Flags<Indexer> flags, const RankedBits bits) {
  const int64_t first = bits.first_step(blockIdx.x);
  int mine = 0;
#pragma unroll 1
  for (int64_t step = first; step < first + bits.warp_steps; ++step) {
    const uint32_t word =
        pack_step(IsNonzero<T, Indexer>{flags}, flags.extent, step * kStepElements);
    if (bits.words) bits.words[step * kWarpSize + lane_id()] = word;
    mine += __popc(word);
  }
  const int in_tile = sum_over_warps(warp_sum(mine)).total;
  if (threadIdx.x == 0) bits.tile_ranks[blockIdx.x] = in_tile;
}

Status rank_tiles(const Compaction& compaction, bool keep_bits, Stream stream) {
  const TilePlan plan(compaction.flags);
  RankedBits bits(compaction.scratch, plan);
  if (!keep_bits) bits.words = nullptr;
  const Status packed = with_bits(compaction.flags.width, [&](auto element) {
    return with_indexer(plan.consecutive, [&](auto indexer) {
      pack_tiles<decltype(element)><<<static_cast<unsigned>(plan.tiles), kTileThreads, 0, stream>>>(
          Flags<decltype(indexer)>(compaction, plan), bits);
      return launched();
    });
  });
  if (!packed.ok()) return packed;
  return exclusive_scan(bits.tile_ranks, plan.tiles, compaction.total, stream);
}

struct DiscardSink {
  __device__ void consume(const WarpSpan&) const {}
  __device__ void finish(int64_t) const {}
};

}  // namespace

Status count(const Compaction& compaction, Stream stream) {
  return rank_tiles(compaction, /*keep_bits=*/true, stream);
}

Status count_only(const Compaction& compaction, Stream stream) {
  if (compaction.scratch == nullptr)
    return emit_in_one_block<FlagWidth::kAny>(compaction, DiscardSink{}, {}, stream);
  return rank_tiles(compaction, /*keep_bits=*/false, stream);
}

}  // namespace tchk::kernels
