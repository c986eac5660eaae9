// The compaction sink that scatters values to the selected positions.
#include <cassert>

#include "cuda/compact.cuh"

namespace tchk::kernels {
namespace {

template <class T, class Indexer>
struct ScatterSink {
  static constexpr int kResidentBlocks = kIsConsecutive<Indexer> ? 4 : 3;
  static constexpr int kCount = kLoadsAtOnce<T, Indexer>;
  // From one selected element in this many, most sectors of the target are partly written.
  static constexpr int kBlendSparsity = 2 * kLineBytes / sizeof(T);

  __device__ __forceinline__ void consume(const WarpSpan& span) const {
    if (span.total > source_numel) return;
    if (span.selected * kBlendSparsity < span.steps * kStepElements) {
      store_singly(span);
    } else {
      blend(span);
    }
  }

  __device__ __forceinline__ void store_singly(const WarpSpan& span) const {
    span.for_each_selected<kCount>(
        source_numel, [&](const auto& positions, int64_t first_rank, const auto& wanted) {
          uint64_t ranks[kCount], from[kCount][1], to[kCount][1];
#pragma unroll
          for (int k = 0; k < kCount; ++k) ranks[k] = first_rank + k * kWarpSize;
          source_indexer.locate(ranks, from);
          T values[kCount];
#pragma unroll
          for (int k = 0; k < kCount; ++k) {
            values[k] = wanted[k] ? source[from[k][0]] : T{};
          }
          target_indexer.locate(positions, to);
#pragma unroll
          for (int k = 0; k < kCount; ++k) {
            if (wanted[k]) target[to[k][0]] = values[k];
          }
        });
  }

  // Rewrites every word of 32 elements in which any is selected, so that sectors are whole.
  __device__ __forceinline__ void blend(const WarpSpan& span) const {
    const int lane = lane_id();
    int64_t step_rank = span.rank;
#pragma unroll 1
    for (int step = 0; step < span.steps; ++step) {
      const uint32_t own_word = span.words[step * kWarpSize];
      const int through = warp_prefix_sum(__popc(own_word));
      const int own_rank = through - __popc(own_word);
#pragma unroll 1
      for (int first = 0; first < kWarpSize; first += kCount) {
        uint64_t positions[kCount], ranks[kCount], from[kCount][1], to[kCount][1];
        bool selected[kCount], writes[kCount];
#pragma unroll
        for (int k = 0; k < kCount; ++k) {
          const uint32_t word = __shfl_sync(kAllLanes, own_word, first + k);
          const int word_rank = __shfl_sync(kAllLanes, own_rank, first + k);
          ranks[k] = step_rank + (word_rank + __popc(word & ((1u << lane) - 1)));
          positions[k] = span.position + ((step * kWarpSize + first + k) * kWarpSize + lane);
          selected[k] = word >> lane & 1;
          // A position in the lead wraps around, and fails this test too.
          writes[k] = word != 0 && positions[k] < target_numel;
        }
        source_indexer.locate(ranks, from);
        target_indexer.locate(positions, to);
        T values[kCount];
#pragma unroll
        for (int k = 0; k < kCount; ++k) {
          const T* holder = selected[k] ? source + from[k][0] : target + to[k][0];
          values[k] = writes[k] ? *holder : T{};
        }
#pragma unroll
        for (int k = 0; k < kCount; ++k) {
          if (writes[k]) target[to[k][0]] = values[k];
        }
      }
      step_rank += __shfl_sync(kAllLanes, through, kWarpSize - 1);
    }
  }

  __device__ __forceinline__ void finish(int64_t total) const {
    if (assert_long_enough && blockIdx.x == 0 && threadIdx.x == 0) {
      assert(total <= source_numel && "masked_scatter_: the mask selects more than source holds");
    }
  }

  T* target;
  const T* source;
  uint64_t target_numel;
  int64_t source_numel;
  bool assert_long_enough;
  Indexer target_indexer;
  Indexer source_indexer;
};

template <class T, class Indexer>
ScatterSink<T, Indexer> scatter_sink(const Scatter& scatter) {
  return {static_cast<T*>(scatter.target),
          static_cast<const T*>(scatter.source.data),
          static_cast<uint64_t>(scatter.target_layout.numel()),
          scatter.source.layout.numel(),
          scatter.assert_long_enough,
          Indexer(scatter.target_layout),
          Indexer(scatter.source.layout)};
}

// A scatter into a transposed target goes the other way round: it visits the target in address
// order, and looks up each element's rank.
struct RankLookup {
  __device__ __forceinline__ const uint64_t* long_words() const {
    return reinterpret_cast<const uint64_t*>(bits.words);
  }

  // Negative if the position is not selected.
  __device__ __forceinline__ int64_t rank_of(uint64_t position) const {
    const uint64_t bit = position + bits.lead;
    const uint64_t up_to_bit = long_words()[bit / 64] << (63 - bit % 64);
    if (up_to_bit >> 63 == 0) return -1;
    uint64_t tile = bit;
    tile_elements.divide(tile);
    return bits.tile_ranks[tile] + word_ranks[bit / 64] + __popcll(up_to_bit) - 1;
  }

  RankedBits bits;
  // For each 64 bits, the number set before them in their tile.
  uint16_t* word_ranks;
  Divider<uint64_t> tile_elements;
};

// A thread for each 64 bits of a tile.
__global__ void rank_words(const RankLookup lookup) {
  const int64_t word = int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  const int mine = __popcll(lookup.long_words()[word]);
  const int through = warp_prefix_sum(mine);
  const int before = sum_over_warps(__shfl_sync(kAllLanes, through, kWarpSize - 1)).before_warp;
  lookup.word_ranks[word] = static_cast<uint16_t>(before + through - mine);
}

// The indexer's operands are the target and the logical position.
template <class T>
__global__ void __launch_bounds__(kTileThreads)
    scatter_by_address(const __grid_constant__ ScatterSink<T, WholeIndexer<1>> sink,
                       const __grid_constant__ WholeIndexer<2> indexer, const RankLookup lookup) {
  const int64_t total = lookup.bits.tile_ranks[lookup.bits.tiles];
  sink.finish(total);
  const uint64_t visit = uint64_t{blockIdx.x} * kTileThreads + threadIdx.x;
  if (total > sink.source_numel || visit >= sink.target_numel) return;
  uint64_t at[2], from[1];
  indexer.locate(visit, at);
  const int64_t rank = lookup.rank_of(at[1]);
  // Unselected elements are written back too, so that sectors are whole.
  if (__ballot_sync(__activemask(), rank >= 0) == 0) return;
  sink.source_indexer.locate(rank, from);
  sink.target[at[0]] = *(rank >= 0 ? sink.source + from[0] : sink.target + at[0]);
}

template <class T>
Status scatter_transposed(const Compaction& compaction, const Scatter& scatter, Stream stream) {
  const TilePlan plan(compaction.flags);
  const int tile_elements = kTileWarps * plan.warp_steps * kStepElements;
  const RankLookup lookup = {RankedBits(compaction.scratch, plan),
                             static_cast<uint16_t*>(scatter.word_ranks),
                             Divider<uint64_t>(tile_elements)};
  rank_words<<<static_cast<unsigned>(plan.tiles), tile_elements / 64, 0, stream>>>(lookup);
  if (const Status status = launched(); !status.ok()) return status;

  const Layout<1>& target = scatter.target_layout;
  Layout<2> with_positions;
  for (int d = 0; d < target.rank(); ++d) {
    with_positions.push(target[d].size, {target[d].strides[0], with_positions.numel()});
  }
  scatter_by_address<<<blocks_for(target.numel(), kTileThreads), kTileThreads, 0, stream>>>(
      scatter_sink<T, WholeIndexer<1>>(scatter), WholeIndexer<2>(with_positions.ordered_by(0)),
      lookup);
  return launched();
}

}  // namespace

Status emit_scatter(const Compaction& compaction, const Scatter& scatter, Stream stream) {
  return with_bits(scatter.source.width, [&](auto bits) {
    using T = decltype(bits);
    if (compaction.scratch == nullptr) {
      return emit_in_one_block<FlagWidth::kOneByte>(
          compaction, scatter_sink<T, WholeIndexer<1>>(scatter), {}, stream);
    }
    if (scatter.word_ranks) return scatter_transposed<T>(compaction, scatter, stream);
    const bool consecutive =
        scatter.target_layout.is_consecutive(0) && scatter.source.layout.is_consecutive(0);
    return with_indexer(consecutive, [&](auto indexer) {
      return emit_from_bits(compaction, scatter_sink<T, decltype(indexer)>(scatter), {}, stream);
    });
  });
}

}  // namespace tchk::kernels
