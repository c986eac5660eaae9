// The compaction sinks that gather the selected values.
#include "cuda/compact.cuh"

namespace tchk::kernels {
namespace {

template <class T, class Indexer>
__device__ __forceinline__ void gather_span(const WarpSpan& span, const T* source,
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
struct GatherSink {
  static constexpr int kResidentBlocks = kIsConsecutive<Indexer> ? 5 : 4;

  __device__ __forceinline__ void consume(const WarpSpan& span) const {
    gather_span(span, source, indexer, target, rows.capacity);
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
struct GatherManySink {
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
        gather_span(span, static_cast<const T*>(column.source), column.indexer,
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

Status gather_from_tiles(const Compaction& compaction, const Gather& gather, OutputRows rows,
                         Stream stream) {
  const Sequence& source = gather.source;
  return with_bits(source.width, [&](auto bits) {
    return with_indexer(source.layout.is_consecutive(0), [&](auto indexer) {
      using T = decltype(bits);
      using Indexer = decltype(indexer);
      const GatherSink<T, Indexer> sink = {static_cast<const T*>(source.data),
                                           static_cast<T*>(gather.target), rows,
                                           Indexer(source.layout)};
      return emit_from_tiles(compaction, sink, rows, stream);
    });
  });
}

Status gather_in_one_block(const Compaction& compaction, const Gather* gathers, int length,
                           OutputRows rows, Stream stream) {
  GatherManySink sink = {rows, length, {}};
  for (int i = 0; i < length; ++i) {
    const auto& [source, target] = gathers[i];
    sink.columns[i] = {source.data, target, source.width, WholeIndexer<1>(source.layout)};
  }
  return emit_in_one_block<FlagWidth::kOneByte>(compaction, sink, rows, stream);
}

}  // namespace

Status emit_gathers(const Compaction& compaction, const Gather* gathers, int length,
                    OutputRows rows, Stream stream) {
  const int per_launch = compaction.scratch ? 1 : GatherManySink::kCapacity;
  Compaction launch = compaction;
  for (int first = 0; first < length; first += per_launch) {
    const Status status =
        compaction.scratch
            ? gather_from_tiles(launch, gathers[first], rows, stream)
            : gather_in_one_block(launch, gathers + first, std::min(length - first, per_launch),
                                  rows, stream);
    if (!status.ok()) return status;
    // The total is reported once: its reader may free the place as soon as that arrives.
    launch.total = nullptr;
  }
  return {};
}

}  // namespace tchk::kernels
