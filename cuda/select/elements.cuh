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

// Partly written sectors are slow in GPU memory, so a warp that stores many elements reads all of
// its elements first, and writes the unselected ones back. The selected ones are read too, which
// fetches the sectors that they share with a gap in the target.
template <class T>
struct Blending {
  // The target again, because the compiler would drop a store to the very pointer that it saw the
  // value come from.
  const T* target;
  // A warp that selects more elements does not blend.
  int most_selected;
};

template <class T>
__global__ void __launch_bounds__(kThreads)
    select_elements_in_place(const __grid_constant__ Params params, const Blending<T> blending) {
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
  T incoming[kBatch], result[kBatch];
  bool writes[kBatch];
#pragma unroll
  for (int k = 0; k < kBatch; ++k) {
    const int in_warp = __popc(__ballot_sync(kAllLanes, chosen[k]));
    const bool blends = in_warp > tuning::kMostSingleStores && in_warp <= blending.most_selected &&
                        positions[k] < params.numel;
    writes[k] = chosen[k] || blends;
    incoming[k] = from_pattern<T>(operands.selected.constant);
    if (chosen[k] && selected) incoming[k] = selected[at[k][Select::kSelected]];
    result[k] = T();
    if (blends) result[k] = blending.target[at[k][Select::kTarget]];
  }
#pragma unroll
  for (int k = 0; k < kBatch; ++k) {
    if (chosen[k]) result[k] = incoming[k] ^ from_pattern<T>(operands.sign_flip);
    if (writes[k]) static_cast<T*>(operands.target)[at[k][Select::kTarget]] = result[k];
  }
}

}  // namespace tchk::kernels::elementwise
