// The select kernel for targets whose runs are short or not consecutive. Adjacent threads take
// adjacent elements, and each finds its elements' offsets in every operand from their position.
// It works in place, or with no mask.
#pragma once

#include "cuda/core/indexer.h"
#include "cuda/core/launch.cuh"
#include "cuda/select/select.h"
#include "cuda/select/tuning.h"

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

// Partly written sectors are slow in GPU memory, so a warp that stores many elements reads all of
// its elements first, and writes the unselected ones back. The selected ones are read too, which
// fetches the sectors that they share with a gap in the target.
template <class T>
struct Blending {
  // The target again, because the compiler would drop a store to the very pointer that it saw the
  // value come from.
  const T* target;
  bool is_allowed;
};

template <class T>
__global__ void __launch_bounds__(kThreads)
    select_elements(const __grid_constant__ Params params, const Blending<T> blending) {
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
    const bool blends = blending.is_allowed && in_warp > tuning::kMaxSingleStores &&
                        in_warp < kWarpSize && positions[k] < params.numel;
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
