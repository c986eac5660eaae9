// The compaction sink that writes coordinates.
#include "cuda/compact.cuh"

namespace tchk::kernels {
namespace {

struct CoordinateSink {
  static constexpr int kResidentBlocks = 5;
  static constexpr int kAtOnce = 4;

  explicit CoordinateSink(const Coordinates& out)
      : data(out.data), rank(out.rank), rows(out.rows), padding(out.padding) {
    for (int d = 1; d < rank; ++d) sizes[d] = Divider<uint64_t>(std::max<int64_t>(out.sizes[d], 1));
  }

  __device__ __forceinline__ void consume(const WarpSpan& span) const {
    if (rank == 0) return;
    const int64_t column_stride = rows.padded ? rows.capacity : span.total;
    span.for_each_selected<kAtOnce>(
        rows.capacity, [&](auto& positions, int64_t first_rank, const auto& wanted) {
#pragma unroll 1
          for (int d = rank - 1; d >= 0; --d) {
            int64_t* column = data + d * column_stride + first_rank;
#pragma unroll
            for (int k = 0; k < kAtOnce; ++k) {
              const uint64_t coordinate = d > 0 ? sizes[d].divide(positions[k]) : positions[k];
              if (wanted[k]) __stcs(column + k * kWarpSize, static_cast<int64_t>(coordinate));
            }
          }
        });
  }

  __device__ __forceinline__ void finish(int64_t total) const {
    if (rank == 0) return;
    for_each_padding_row(rows, total, [&](int64_t row) {
      for (int d = 0; d < rank; ++d) data[d * rows.capacity + row] = padding;
    });
  }

  int64_t* data;
  int rank;
  OutputRows rows;
  int64_t padding;
  Divider<uint64_t> sizes[Coordinates::kMaxRank];
};

}  // namespace

Status emit_coordinates(const Compaction& compaction, const Coordinates& out, Stream stream) {
  const CoordinateSink sink(out);
  return compaction.scratch
             ? emit_from_bits(compaction, sink, out.rows, stream)
             : emit_in_one_block<FlagWidth::kAny>(compaction, sink, out.rows, stream);
}

}  // namespace tchk::kernels
