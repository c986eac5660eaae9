// A scatter that goes the other way round, for a transposed target: it visits the target in address
// order, and looks up each element's rank.
#include "cuda/compact/engine.cuh"
#include "cuda/compact/masked_scatter.cuh"

namespace tchk::kernels {
namespace {

struct RankLookup {
  __device__ __forceinline__ const uint64_t* long_words() const {
    return reinterpret_cast<const uint64_t*>(ranked.words);
  }

  // Negative if the position is not selected.
  __device__ __forceinline__ int64_t rank_of(uint64_t position) const {
    const uint64_t bit = position + ranked.lead;
    const uint64_t up_to_bit = long_words()[bit / 64] << (63 - bit % 64);
    if (up_to_bit >> 63 == 0) return -1;
    uint64_t tile = bit;
    tile_elements.divide(tile);
    return ranked.ranks[tile] + word_ranks[bit / 64] + __popcll(up_to_bit) - 1;
  }

  RankedTiles ranked;
  // For each 64 bits, the number set before them in their tile.
  uint16_t* word_ranks;
  Divider<uint64_t> tile_elements;
};

// A thread for each 64 bits of a tile.
__global__ void rank_words(const RankLookup lookup) {
  const int64_t word = int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  const int before = sum_over_threads(__popcll(lookup.long_words()[word])).before;
  lookup.word_ranks[word] = static_cast<uint16_t>(before);
}

struct Walk {
  enum Operand { kTarget, kPosition, kOperands };

  uint64_t numel;
  WholeIndexer<kOperands> target_indexer;
  WholeIndexer<1> source_indexer;
  bool writes_only_selected;
};

template <class T>
__global__ void __launch_bounds__(kTileThreads)
    scatter_by_address(T* target, const T* source, const Supply supply,
                       const __grid_constant__ Walk walk, const RankLookup lookup) {
  const int64_t total = lookup.ranked.ranks[lookup.ranked.tiles];
  supply.check(total);
  const uint64_t visit = uint64_t{blockIdx.x} * kTileThreads + threadIdx.x;
  if (!supply.suits(total) || visit >= walk.numel) return;
  uint64_t at[Walk::kOperands], from[1];
  walk.target_indexer.locate(visit, at);
  const int64_t rank = lookup.rank_of(at[Walk::kPosition]);
  if (rank < 0 && walk.writes_only_selected) return;
  // Unselected elements are written back too, so that sectors are whole.
  if (__ballot_sync(__activemask(), rank >= 0) == 0) return;
  walk.source_indexer.locate(rank, from);
  T* element = target + at[Walk::kTarget];
  *element = *(rank >= 0 ? source + from[0] : element);
}

}  // namespace

Status emit_masked_scatter_by_address(const Compaction& compaction, const MaskedScatter& scatter,
                                      void* word_ranks, Stream stream) {
  const TilePlan& plan = compaction.plan;
  const RankLookup lookup = {RankedTiles(compaction), static_cast<uint16_t*>(word_ranks),
                             Divider<uint64_t>(plan.tile_elements())};
  rank_words<<<static_cast<unsigned>(plan.tiles), plan.tile_elements() / 64, 0, stream>>>(lookup);
  if (const Status status = launched(); !status.ok()) return status;

  const Layout<1>& target = scatter.target_layout;
  const Walk walk = {
      static_cast<uint64_t>(target.numel()),
      WholeIndexer<Walk::kOperands>(target.with_positions().ordered_by(Walk::kTarget)),
      WholeIndexer<1>(scatter.source.layout), scatter.writes_only_selected};
  return with_bits(scatter.source.width, [&](auto bits) {
    using T = decltype(bits);
    scatter_by_address<<<blocks_for(target.numel(), kTileThreads), kTileThreads, 0, stream>>>(
        static_cast<T*>(scatter.target), static_cast<const T*>(scatter.source.data),
        Supply(scatter), walk, lookup);
    return launched();
  });
}

}  // namespace tchk::kernels
