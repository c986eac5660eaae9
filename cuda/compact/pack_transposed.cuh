// Packs transposed flags into bits in logical order. A row is the innermost logical dimension. Each
// thread takes 32 flags of one row, and the lanes of a warp take rows that lie side by side in
// memory.
#pragma once

#include "cuda/compact/compact.h"
#include "cuda/core/device.cuh"

namespace tchk::kernels {

struct TransposedFlags {
  enum Operand { kFlags, kPosition, kOperands };

  const void* data;
  Pattern significant;
  int64_t row_length;
  int64_t stride;
  Divider<uint64_t> rows;
  WholeIndexer<kOperands> row_starts;
};

template <class T>
__global__ void __launch_bounds__(kTileThreads)
    pack_across_rows(const __grid_constant__ TransposedFlags flags, uint32_t* words) {
  uint64_t segment = uint64_t{blockIdx.x} * kTileThreads + threadIdx.x;
  uint64_t row[flags.kOperands];
  flags.row_starts.locate(flags.rows.divide(segment), row);
  const int64_t first = segment * 32;
  if (first >= flags.row_length) return;
  const T* element = static_cast<const T*>(flags.data) + row[flags.kFlags] + first * flags.stride;
  const auto length = static_cast<int>(min(flags.row_length - first, int64_t{32}));
  uint32_t bits = 0;
#pragma unroll 16
  for (int i = 0; i < 32; ++i, element += flags.stride) {
    const T value = i < length ? *element : T{};
    bits |= uint32_t{any_bit(value & from_pattern<T>(flags.significant))} << i;
  }
  // A row may start anywhere in a word, so two threads can share one.
  const uint64_t position = row[flags.kPosition] + first;
  const uint64_t placed = uint64_t{bits} << position % 32;
  const auto low = static_cast<uint32_t>(placed), high = static_cast<uint32_t>(placed >> 32);
  if (low != 0) atomicOr(words + position / 32, low);
  if (high != 0) atomicOr(words + position / 32 + 1, high);
}

// Sets all `bytes` of `words`, which hold at least a bit for each flag.
inline Status pack_transposed(const Compaction& compaction, uint32_t* words, size_t bytes,
                              Stream stream) {
  const Status cleared = {cudaMemsetAsync(words, 0, bytes, stream)};
  if (!cleared.ok()) return cleared;
  const Layout<1>& layout = compaction.flags.layout;
  const auto rows = layout.with_positions().with_size(0, 1).ordered_by(TransposedFlags::kFlags);
  const TransposedFlags flags = {compaction.flags.data,
                                 compaction.significant,
                                 layout[0].size,
                                 layout[0].strides[0],
                                 Divider<uint64_t>(rows.numel()),
                                 WholeIndexer<TransposedFlags::kOperands>(rows)};
  const int64_t threads = rows.numel() * ceil_div(layout[0].size, 32);
  return with_bits(compaction.flags.width, [&](auto element) {
    pack_across_rows<decltype(element)>
        <<<blocks_for(threads, kTileThreads), kTileThreads, 0, stream>>>(flags, words);
    return launched();
  });
}

}  // namespace tchk::kernels
