// The compaction sink that writes coordinates.
#include "cuda/compact/engine.cuh"
#include "cuda/compact/tuning.h"

namespace tchk::kernels {
namespace {

struct CoordinateSink {
  static constexpr int kResidentBlocks = tuning::kNonzeroBlocks;
  static constexpr int kAtOnce = 4;

  CoordinateSink(const Coordinates& out, bool is_empty)
      : data(out.data), ndim(out.ndim), rows(out.rows), padding(out.padding) {
    // An empty input has no position to divide, and the product of its other sizes is unbounded.
    if (is_empty) return;
    int64_t stride = 1;
    for (int d = ndim - 1; d > 0; --d) {
      stride *= out.sizes[d];
      dims[d].size = Divider<uint64_t>(out.sizes[d]);
      dims[d - 1].stride = Divider<uint64_t>(stride);
    }
  }

  // A column at a time, since each is aligned differently.
  __device__ __forceinline__ void consume(const WarpSpan& span) const {
    span.for_each_batch(rows.capacity, [&](const Batch& batch) {
#pragma unroll 1
      for (int d = 0; d < ndim; ++d) write_column(batch, d, d * rows.capacity);
    });
  }

  __device__ __forceinline__ void write_column(const Batch& batch, int d, int64_t start) const {
    batch.for_each<kAtOnce>(start, [&](auto& values, int64_t first_rank, const auto& wanted) {
      if (d + 1 < ndim) {
        for (uint64_t& value : values) dims[d].stride.divide(value);
      }
      if (d > 0) {
        for (uint64_t& value : values) value = dims[d].size.remainder(value);
      }
      int64_t* column = data + start + first_rank;
#pragma unroll
      for (int k = 0; k < kAtOnce; ++k) {
        if (wanted[k]) __stcs(column + k * kWarpSize, static_cast<int64_t>(values[k]));
      }
    });
  }

  __device__ __forceinline__ void finish(int64_t total) const {
    if (ndim == 0) return;
    for_each_padding_row(rows, total, [&](int64_t row) {
      for (int d = 0; d < ndim; ++d) data[d * rows.capacity + row] = padding;
    });
  }

  int64_t* data;
  int ndim;
  OutputRows rows;
  int64_t padding;
  struct {
    Divider<uint64_t> stride, size;
  } dims[Coordinates::kMaxDims];
};

}  // namespace

Status emit_coordinates(const Compaction& compaction, const Coordinates& out, Stream stream) {
  const CoordinateSink sink(out, compaction.flags.layout.numel() == 0);
  return compaction.scratch
             ? emit_from_tiles(compaction, sink, out.rows, stream)
             : emit_in_one_block<FlagWidth::kAny>(compaction, sink, out.rows, stream);
}

}  // namespace tchk::kernels
