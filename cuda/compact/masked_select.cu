// The compaction sinks that copy out the selected values.
#include "cuda/compact/engine.cuh"
#include "cuda/compact/tuning.h"

namespace tchk::kernels {
namespace {

template <class T, class Indexer>
__device__ __forceinline__ void copy_selected(const WarpSpan& span, const T* source,
                                              const Indexer& indexer, T* target, int64_t capacity) {
  constexpr int kCount = kLoadsAtOnce<T, Indexer>;
  span.for_each_selected<kCount>(
      capacity, [&](const auto& positions, int64_t first_rank, const auto& wanted) {
        uint64_t offsets[kCount][1];
        indexer.locate(positions, offsets);
        T values[kCount];
#pragma unroll
        for (int k = 0; k < kCount; ++k) values[k] = wanted[k] ? source[offsets[k][0]] : T{};
#pragma unroll
        for (int k = 0; k < kCount; ++k) {
          if (wanted[k]) target[first_rank + k * kWarpSize] = values[k];
        }
      });
}

template <class T, class Indexer>
struct ValueSink {
  static constexpr int kResidentBlocks = tuning::masked_select_blocks(kIsConsecutive<Indexer>);

  __device__ __forceinline__ void consume(const WarpSpan& span) const {
    copy_selected(span, source, indexer, target, rows.capacity);
  }

  __device__ __forceinline__ void finish(int64_t total) const {
    for_each_padding_row(rows, total, [&](int64_t row) { target[row] = T{}; });
  }

  const T* source;
  T* target;
  OutputRows rows;
  Indexer indexer;
};

// Several tensors of any widths, for inputs so small that launches are the whole cost.
struct ManyValuesSink {
  static constexpr int kCapacity = 4;

  struct Column {
    const void* source;
    void* target;
    int width;
    WholeIndexer<1> indexer;
  };

  __device__ __forceinline__ void consume(const WarpSpan& span) const {
#pragma unroll 1
    for (int i = 0; i < length; ++i) {
      const Column& column = columns[i];
      with_bits(column.width, [&](auto bits) {
        using T = decltype(bits);
        copy_selected(span, static_cast<const T*>(column.source), column.indexer,
                      static_cast<T*>(column.target), rows.capacity);
      });
    }
  }

  __device__ __forceinline__ void finish(int64_t total) const {
#pragma unroll 1
    for (int i = 0; i < length && rows.padded; ++i) {
      with_bits(columns[i].width, [&](auto zero) {
        auto* target = static_cast<decltype(zero)*>(columns[i].target);
        for_each_padding_row(rows, total, [&](int64_t row) { target[row] = zero; });
      });
    }
  }

  OutputRows rows;
  int length;
  Column columns[kCapacity];
};

Status select_from_tiles(const Compaction& compaction, const MaskedSelect& select, OutputRows rows,
                         Stream stream) {
  const Sequence& source = select.source;
  return with_bits(source.width, [&](auto bits) {
    return with_indexer(source.layout.is_consecutive(0), [&](auto indexer) {
      using T = decltype(bits);
      using Indexer = decltype(indexer);
      const ValueSink<T, Indexer> sink = {static_cast<const T*>(source.data),
                                          static_cast<T*>(select.target), rows,
                                          Indexer(source.layout)};
      return emit_from_tiles(compaction, sink, rows, stream);
    });
  });
}

Status select_in_one_block(const Compaction& compaction, const MaskedSelect* selects, int length,
                           OutputRows rows, Stream stream) {
  ManyValuesSink sink = {rows, length, {}};
  for (int i = 0; i < length; ++i) {
    const auto& [source, target] = selects[i];
    sink.columns[i] = {source.data, target, source.width, WholeIndexer<1>(source.layout)};
  }
  return emit_in_one_block<FlagWidth::kOneByte>(compaction, sink, rows, stream);
}

}  // namespace

Status emit_masked_selects(const Compaction& compaction, const MaskedSelect* selects, int length,
                           OutputRows rows, Stream stream) {
  const int per_launch = compaction.scratch ? 1 : ManyValuesSink::kCapacity;
  Compaction launch = compaction;
  for (int first = 0; first < length; first += per_launch) {
    const Status status =
        compaction.scratch
            ? select_from_tiles(launch, selects[first], rows, stream)
            : select_in_one_block(launch, selects + first, std::min(length - first, per_launch),
                                  rows, stream);
    if (!status.ok()) return status;
    // The total is reported once: its reader may free the place as soon as that arrives.
    launch.total = nullptr;
  }
  return {};
}

}  // namespace tchk::kernels
