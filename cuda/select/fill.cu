// Long rows are filled a chunk at a time, and any other layout an element at a time.
#include "cuda/select/fill.h"

#include "cuda/core/chunk.cuh"
#include "cuda/core/device.cuh"
#include "cuda/core/tiling.h"

namespace tchk::kernels {
namespace {

constexpr int kThreads = tuning::kFillThreads;
constexpr int kStoresPerThread = tuning::kFillChunksPerThread;

// A kernel's `Value` is a Pattern, or the address of an element.
template <class T>
__device__ __forceinline__ Pattern read(const Pattern& value) {
  return value;
}

template <class T>
__device__ __forceinline__ Pattern read(const void* value) {
  const auto run = Packed<T, kChunkBytes / sizeof(T)>::repeat(*static_cast<const T*>(value));
  return {{run.words[0], run.words[1], run.words[2], run.words[3]}};
}

template <class T, class Value>
__global__ void __launch_bounds__(kThreads)
    fill_chunks(T* target, const __grid_constant__ RowTiling<1> tiling, const Value given) {
  const Pattern value = read<T>(given);
  const RowShare<1> share = tiling.share(blockIdx.x * kThreads + threadIdx.x, sizeof(T));
  T* row = target + share.offsets[0];
#pragma unroll
  for (int k = 0; k < kStoresPerThread; ++k) {
    if (share.has_chunk(k)) {
      *reinterpret_cast<uint4*>(row + share.chunk_start(k)) = from_pattern<uint4>(value);
    }
  }
  for (int i = share.first_edge; i < share.edges; i += share.lanes) {
    row[share.edge(i)] = from_pattern<T>(value);
  }
}

// Whether the elements are so close together that every sector is partly written.
bool gains_from_prefetch(const Layout<1>& piece, int width) {
  const int gapped = piece.ndim() > 0 && piece[0].strides[0] == 1 ? 1 : 0;
  return gapped < piece.ndim() && piece[gapped].strides[0] * width <= kSectorBytes;
}

template <class T>
constexpr int kElementsPerThread = tuning::fill_elements_per_thread(sizeof(T));

template <class T, class Value>
__global__ void __launch_bounds__(kThreads)
    fill_elements(T* target, const __grid_constant__ PieceIndexer<1> indexer, uint32_t numel,
                  bool prefetches, const Value given) {
  const Pattern value = read<T>(given);
  uint32_t positions[kElementsPerThread<T>];
  uint32_t offsets[kElementsPerThread<T>][1];
#pragma unroll
  for (int k = 0; k < kElementsPerThread<T>; ++k) {
    positions[k] = (blockIdx.x * kElementsPerThread<T> + k) * kThreads + threadIdx.x;
  }
  indexer.locate(positions, offsets);
#pragma unroll
  for (int k = 0; k < kElementsPerThread<T>; ++k) {
    if (tuning::fill_prefetches(sizeof(T)) && prefetches && positions[k] < numel) {
      asm volatile("prefetch.global.L2 [%0];" ::"l"(target + offsets[k][0]));
    }
  }
#pragma unroll
  for (int k = 0; k < kElementsPerThread<T>; ++k) {
    if (positions[k] < numel) target[offsets[k][0]] = from_pattern<T>(value);
  }
}

template <class T, class Value>
Status fill_piece(T* target, const Layout<1>& piece, const Value& value, Stream stream) {
  if (RowTiling<1>::suits(piece, target, sizeof(T), tuning::kShortestFillRow)) {
    const RowTiling<1> tiling(piece, target, sizeof(T), {kStoresPerThread, kSectorChunks});
    fill_chunks<<<blocks_for(tiling.threads(), kThreads), kThreads, 0, stream>>>(target, tiling,
                                                                                 value);
  } else {
    fill_elements<<<blocks_for(piece.numel(), kThreads * kElementsPerThread<T>), kThreads, 0,
                    stream>>>(target, PieceIndexer<1>(piece), static_cast<uint32_t>(piece.numel()),
                              gains_from_prefetch(piece, sizeof(T)), value);
  }
  return launched();
}

bool is_one_byte_repeated(const Pattern& value) {
  const uint32_t repeated = (value.words[0] & 0xffu) * 0x01010101u;
  return std::all_of(value.words, value.words + 4, [&](uint32_t w) { return w == repeated; });
}

// In address order. A dimension that repeats its elements needs one visit.
Layout<1> distinct_elements(const Layout<1>& layout) {
  const Layout<1> ordered = layout.ordered_by(0);
  const int last = ordered.ndim() - 1;
  return last >= 0 && ordered[last].strides[0] == 0 ? ordered.with_size(last, 1) : ordered;
}

template <class Value>
Status fill_pieces(void* target, const Layout<1>& ordered, int width, const Value& value,
                   Stream stream) {
  return with_bits(width, [&](auto bits) {
    return for_each_piece(ordered, kPieceLimits, [&](const Layout<1>& piece, const auto& offsets) {
      return fill_piece(static_cast<decltype(bits)*>(target) + offsets[0], piece, value, stream);
    });
  });
}

}  // namespace

Status fill(void* target, const Layout<1>& layout, int width, const Pattern& value, Stream stream) {
  if (layout.numel() == 0) return {};
  const Layout<1> ordered = distinct_elements(layout);
  // A memset is quicker to launch than a kernel, but as a node of a graph it is slower to run.
  if (ordered.is_consecutive(0) && is_one_byte_repeated(value) && !is_capturing(stream)) {
    return {cudaMemsetAsync(target, value.words[0] & 0xff, ordered.numel() * width, stream)};
  }
  return fill_pieces(target, ordered, width, value, stream);
}

Status fill_from(void* target, const Layout<1>& layout, int width, const void* value,
                 Stream stream) {
  if (layout.numel() == 0) return {};
  return fill_pieces(target, distinct_elements(layout), width, value, stream);
}

}  // namespace tchk::kernels
