// Two of the kernels for an indexed copy. The third is `move_indexed_rows`.
#include "cuda/index/indexed_copy.h"

#include "cuda/core/shared_tile.cuh"
#include "cuda/index/indexed_plan.h"
#include "cuda/index/picker.cuh"
#include "cuda/index/row_move.h"
#include "cuda/index/tuning.h"

namespace tchk::kernels {
namespace {

constexpr int kThreads = tuning::kIndexThreads;
constexpr int kTarget = IndexedCopy::kTarget;
constexpr int kSource = IndexedCopy::kSource;
constexpr int kIndex = IndexedCopy::kIndex;
constexpr int kOperands = IndexedCopy::kOperands;

// Adjacent threads take adjacent elements, each of which is as wide as `widen` could make it.
template <class T>
__global__ void __launch_bounds__(kThreads, kMaxResidentThreads / kThreads)
    copy_elements(T* target, const T* source, const Pattern value,
                  const __grid_constant__ Picker picker,
                  const __grid_constant__ IndexedElements plan) {
  constexpr int kAtOnce = tuning::indexed_at_once(sizeof(T));
  const uint32_t first = blockIdx.x * kAtOnce * kThreads + threadIdx.x;
  if (first >= plan.numel) return;
  uint32_t positions[kAtOnce], offsets[kAtOnce][kOperands];
  spread_positions<kThreads>(first, plan.numel, positions);
  plan.indexer.locate(positions, offsets);

  int64_t indices[kAtOnce];
#pragma unroll
  for (int k = 0; k < kAtOnce; ++k) {
    indices[k] = picker.read(offsets[k][kIndex]);
  }
#pragma unroll
  for (const int64_t index : indices) {
    if (!picker.is_valid(index)) return picker.reject(index);
  }
  const auto at = [&](int operand, int k) {
    return offsets[k][operand] + picker.offset(operand, indices[k]);
  };
  T elements[kAtOnce];
#pragma unroll
  for (int k = 0; k < kAtOnce; ++k) {
    elements[k] = source ? source[at(kSource, k)] : from_pattern<T>(value);
  }
#pragma unroll
  for (int k = 0; k < kAtOnce; ++k) target[at(kTarget, k)] = elements[k];
}

// Where a row starts: in the target, in the index, and in the tile, in bytes.
struct RowStarts {
  uint32_t target;
  uint32_t index;
  uint32_t shared_byte;
};

// Fetches `rows` rows of the source, from `first_row` on, and says where each starts.
template <class T>
__device__ __forceinline__ void fetch_rows(const T* source, const FetchedRows& plan,
                                           uint32_t first_row, uint32_t rows, RowStarts* starts) {
  for (uint32_t vector = threadIdx.x; vector < rows * plan.row_vectors.divisor();
       vector += kThreads) {
    uint32_t row = vector, at[kOperands];
    const uint32_t in_row = plan.row_vectors.divide(row);
    plan.starts.locate(first_row + row, at);
    const uint32_t lead = address_of(source + at[kSource]) % kVectorBytes;
    start_fetch(vector * kVectorBytes, reinterpret_cast<const char*>(source),
                int64_t{at[kSource]} * sizeof(T) - lead + in_row * kVectorBytes, plan.source_bytes);
    if (in_row == 0) starts[row] = {at[kTarget], at[kIndex], vector * kVectorBytes + lead};
  }
  finish_fetches();
}

// Reads each row of the source once, in whole vectors, and picks from it in shared memory.
template <class T>
__global__ void __launch_bounds__(kThreads)
    gather_within_rows(T* target, const T* source, const __grid_constant__ Picker picker,
                       const __grid_constant__ FetchedRows plan) {
  constexpr int kAtOnce = tuning::kFetchedAtOnce;
  __shared__ RowStarts starts[FetchedRows::kMaxRows];
  const uint32_t first_row = blockIdx.x * plan.tile_rows;
  const uint32_t rows = min(plan.tile_rows, plan.rows - first_row);
  fetch_rows(source, plan, first_row, rows, starts);

  const uint32_t lanes = 1 << plan.lane_bits, own_row = threadIdx.x >> plan.lane_bits;
#pragma unroll 1
  for (uint32_t first = threadIdx.x % lanes; first < plan.columns; first += kAtOnce * lanes) {
    const auto exists = [&](int k) { return first + k * lanes < plan.columns; };
    uint32_t picked[kAtOnce];
#pragma unroll 1
    for (uint32_t row = own_row; row < rows; row += kThreads >> plan.lane_bits) {
      const RowStarts start = starts[row];
      if (row == own_row || !plan.rows_share_index) {
        int64_t indices[kAtOnce];
#pragma unroll
        for (int k = 0; k < kAtOnce; ++k) {
          const uint32_t column = exists(k) ? first + k * lanes : first;
          indices[k] = picker.read(start.index + column * plan.index_stride);
        }
#pragma unroll
        for (int k = 0; k < kAtOnce; ++k) {
          if (!picker.is_valid(indices[k])) return picker.reject(indices[k]);
          picked[k] = picker.coordinate(indices[k]);
        }
      }
      const auto* fetched = reinterpret_cast<const T*>(shared_tile() + start.shared_byte);
#pragma unroll
      for (int k = 0; k < kAtOnce; ++k) {
        const T element = fetched[picked[k]];
        if (exists(k)) target[start.target + first + k * lanes] = element;
      }
    }
  }
}

Status copy_simple(const IndexedCopy& copy, Stream stream) {
  if (has_long_ragged_runs(copy)) return move_indexed_rows(copy, stream);
  if (FetchedRows::suit(copy)) {
    const FetchedRows plan(copy);
    return with_bits_among<1, 2, 4>(copy.width, [&](auto bits) {
      using T = decltype(bits);
      const unsigned blocks = blocks_for(plan.rows, plan.tile_rows);
      gather_within_rows<<<blocks, kThreads, plan.shared_bytes(), stream>>>(
          static_cast<T*>(copy.target), static_cast<const T*>(copy.source), Picker(copy), plan);
      return launched();
    });
  }
  return with_bits(copy.width, [&](auto bits) {
    using T = decltype(bits);
    const IndexedElements plan(copy);
    const unsigned blocks = blocks_for(plan.numel, tuning::indexed_at_once(sizeof(T)) * kThreads);
    copy_elements<<<blocks, kThreads, 0, stream>>>(static_cast<T*>(copy.target),
                                                   static_cast<const T*>(copy.source), copy.value,
                                                   Picker(copy), plan);
    return launched();
  });
}

}  // namespace

Status copy_indexed(const IndexedCopy& copy, Stream stream) {
  return for_each_simple_copy(copy,
                              [&](const IndexedCopy& piece) { return copy_simple(piece, stream); });
}

}  // namespace tchk::kernels
