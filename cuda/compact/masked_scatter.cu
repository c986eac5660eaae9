// The compaction sink that scatters values to the selected positions.
#include "cuda/compact/masked_scatter.cuh"

#include "cuda/compact/engine.cuh"
#include "cuda/compact/tuning.h"

namespace tchk::kernels {
namespace {

template <class T, class Indexer>
struct ScatterSink {
  static constexpr int kResidentBlocks = tuning::masked_scatter_blocks(kIsConsecutive<Indexer>);
  static constexpr int kCount = kLoadsAtOnce<T, Indexer>;
  // Blending pays from one selected element in this many.
  static constexpr int kBlendSparsity = tuning::kScatterBlendBytes / sizeof(T);

  __device__ __forceinline__ void consume(const WarpSpan& span) const {
    if (!supply.suits(span.total)) return;
    if (writes_only_selected || span.strips == 0 ||
        span.selected * kBlendSparsity < span.strips * kStripElements) {
      store_singly(span);
    } else {
      blend(span);
    }
  }

  __device__ __forceinline__ void store_singly(const WarpSpan& span) const {
    span.for_each_selected<kCount>(
        span.total, [&](const auto& positions, int64_t first_rank, const auto& wanted) {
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
    int64_t strip_rank = span.rank;
#pragma unroll 1
    for (int strip = 0; strip < span.strips; ++strip) {
      const uint32_t own_word = span.words[strip * kWarpSize];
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
          ranks[k] = strip_rank + (word_rank + __popc(word & ((1u << lane) - 1)));
          positions[k] = span.position + ((strip * kWarpSize + first + k) * kWarpSize + lane);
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
      strip_rank += __shfl_sync(kAllLanes, through, kWarpSize - 1);
    }
  }

  __device__ __forceinline__ void finish(int64_t total) const { supply.check(total); }

  T* target;
  const T* source;
  uint64_t target_numel;
  Supply supply;
  bool writes_only_selected;
  Indexer target_indexer;
  Indexer source_indexer;
};

template <class T, class Indexer>
ScatterSink<T, Indexer> scatter_sink(const MaskedScatter& scatter) {
  return {static_cast<T*>(scatter.target),
          static_cast<const T*>(scatter.source.data),
          static_cast<uint64_t>(scatter.target_layout.numel()),
          Supply(scatter),
          scatter.writes_only_selected,
          Indexer(scatter.target_layout),
          Indexer(scatter.source.layout)};
}

}  // namespace

Status emit_masked_scatter(const Compaction& compaction, const MaskedScatter& scatter,
                           Stream stream) {
  return with_bits(scatter.source.width, [&](auto bits) {
    using T = decltype(bits);
    if (compaction.scratch == nullptr) {
      return emit_in_one_block<FlagWidth::kOneByte>(
          compaction, scatter_sink<T, WholeIndexer<1>>(scatter), {}, stream);
    }
    const bool consecutive =
        scatter.target_layout.is_consecutive(0) && scatter.source.layout.is_consecutive(0);
    return with_indexer(consecutive, [&](auto indexer) {
      return emit_from_tiles(compaction, scatter_sink<T, decltype(indexer)>(scatter), {}, stream);
    });
  });
}

}  // namespace tchk::kernels
