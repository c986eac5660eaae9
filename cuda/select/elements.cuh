// The select kernels for targets whose rows are short or not consecutive. Adjacent threads take
// adjacent elements, and each finds its elements' offsets in every operand from their position.
//
// One kernel writes every element, and one works in place. A single kernel for both would spend
// more instructions, which are the limit for narrow elements.
#pragma once

#include "cuda/core/device.cuh"
#include "cuda/core/indexer.h"
#include "cuda/select/select.h"

namespace tchk::kernels::elementwise {

constexpr int kThreads = tuning::kSelectThreads;
constexpr int kBatch = tuning::kSelectBatch;

struct Params {
  Params(const SelectOperands& operands, const SelectLayout& layout)
      : operands(operands), numel(layout.numel()), indexer(layout) {}

  unsigned blocks() const { return blocks_for(numel, kBatch * kThreads); }

  SelectOperands operands;
  uint32_t numel;
  PieceIndexer<Select::kOperands> indexer;
};

// Writes every element of the target.
template <class T>
__global__ void __launch_bounds__(kThreads) select_elements(const __grid_constant__ Params params) {
  const SelectOperands& operands = params.operands;
  const uint32_t first = blockIdx.x * kBatch * kThreads + threadIdx.x;
  if (first >= params.numel) return;
  uint32_t positions[kBatch], at[kBatch][Select::kOperands];
  spread_positions<kThreads>(first, params.numel, positions);
  params.indexer.locate(positions, at);

  bool chosen[kBatch];
#pragma unroll
  for (int k = 0; k < kBatch; ++k) {
    chosen[k] = operands.mask == nullptr || operands.mask[at[k][Select::kMask]] != 0;
  }
  const auto* selected = static_cast<const T*>(operands.selected.data);
  const auto* otherwise = static_cast<const T*>(operands.otherwise.data);
  // Loads only, so that they all go out before the first is needed.
  T result[kBatch];
#pragma unroll
  for (int k = 0; k < kBatch; ++k) {
    result[k] =
        from_pattern<T>(chosen[k] ? operands.selected.constant : operands.otherwise.constant);
    if (chosen[k] && selected) result[k] = selected[at[k][Select::kSelected]];
    if (!chosen[k] && otherwise) result[k] = otherwise[at[k][Select::kOtherwise]];
  }
#pragma unroll
  for (int k = 0; k < kBatch; ++k) {
    if (chosen[k]) result[k] = result[k] ^ from_pattern<T>(operands.sign_flip);
    static_cast<T*>(operands.target)[at[k][Select::kTarget]] = result[k];
  }
}

// A warp that stores many elements writes the others back, because partial sectors are slow in GPU
// memory. It reads them from `kept`, which is the target again, or null to leave them alone. The
// compiler would drop a store to the very pointer that it saw the value come from.
template <class T>
__global__ void __launch_bounds__(kThreads)
    select_elements_in_place(const __grid_constant__ Params params, const T* kept) {
  const SelectOperands& operands = params.operands;
  uint32_t positions[kBatch], at[kBatch][Select::kOperands];
#pragma unroll
  for (int k = 0; k < kBatch; ++k) {
    positions[k] = (blockIdx.x * kBatch + k) * kThreads + threadIdx.x;
  }
  params.indexer.locate(positions, at);

  bool chosen[kBatch];
#pragma unroll
  for (int k = 0; k < kBatch; ++k) {
    chosen[k] = positions[k] < params.numel &&
                (operands.mask == nullptr || operands.mask[at[k][Select::kMask]] != 0);
  }
  const auto* selected = static_cast<const T*>(operands.selected.data);
  T result[kBatch];
  bool writes[kBatch];
#pragma unroll
  for (int k = 0; k < kBatch; ++k) {
    const bool is_dense = __popc(__ballot_sync(kAllLanes, chosen[k])) > tuning::kMostSingleStores;
    const bool blends = kept && is_dense && positions[k] < params.numel && !chosen[k];
    writes[k] = chosen[k] || blends;
    result[k] = from_pattern<T>(operands.selected.constant);
    if (chosen[k] && selected) result[k] = selected[at[k][Select::kSelected]];
    if (blends) result[k] = kept[at[k][Select::kTarget]];
  }
#pragma unroll
  for (int k = 0; k < kBatch; ++k) {
    if (chosen[k]) result[k] = result[k] ^ from_pattern<T>(operands.sign_flip);
    if (writes[k]) static_cast<T*>(operands.target)[at[k][Select::kTarget]] = result[k];
  }
}

}  // namespace tchk::kernels::elementwise
