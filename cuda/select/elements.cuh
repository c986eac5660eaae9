// The select kernel for targets whose rows are short or not consecutive. Adjacent threads take
// adjacent elements, and each finds its elements' offsets in every operand from their position.
#pragma once

#include "cuda/core/device.cuh"
#include "cuda/core/indexer.h"
#include "cuda/select/select.h"

namespace tchk::kernels::elementwise {

constexpr int kThreads = tuning::kSelectThreads;
constexpr int kBatch = tuning::kSelectBatch;

// What the kernel does with an element that the mask does not select.
enum class Unselected {
  kTakeOtherwise,
  kSkip,
  // Write it back if its warp stores much else: partial sectors are slow in GPU memory.
  kBlend,
};

template <class T>
__global__ void __launch_bounds__(kThreads)
    select_elements(const __grid_constant__ SelectOperands operands,
                    const __grid_constant__ PieceIndexer<Select::kOperands> indexer, uint32_t numel,
                    Unselected unselected) {
  uint32_t positions[kBatch];
  uint32_t at[kBatch][Select::kOperands];
#pragma unroll
  for (int k = 0; k < kBatch; ++k) {
    positions[k] = (blockIdx.x * kBatch + k) * kThreads + threadIdx.x;
  }
  indexer.locate(positions, at);

  bool chosen[kBatch];
#pragma unroll
  for (int k = 0; k < kBatch; ++k) {
    chosen[k] = positions[k] < numel &&
                (operands.mask == nullptr || operands.mask[at[k][Select::kMask]] != 0);
  }
  T* target = static_cast<T*>(operands.target);
  // Loads only, so that they all go out before the first is needed.
  T selected[kBatch], result[kBatch];
  bool writes[kBatch];
#pragma unroll
  for (int k = 0; k < kBatch; ++k) {
    const int in_warp = __popc(__ballot_sync(kAllLanes, chosen[k]));
    const bool exists = positions[k] < numel;
    const bool blends = exists && unselected == Unselected::kBlend &&
                        in_warp > tuning::kMostSingleStores && in_warp < kWarpSize;
    const bool takes_otherwise = exists && unselected == Unselected::kTakeOtherwise && !chosen[k];
    writes[k] = chosen[k] || blends || takes_otherwise;

    selected[k] = from_pattern<T>(operands.selected.constant);
    if (chosen[k] && operands.selected.data) {
      selected[k] = static_cast<const T*>(operands.selected.data)[at[k][Select::kSelected]];
    }
    result[k] = from_pattern<T>(operands.otherwise.constant);
    if (blends || (takes_otherwise && operands.otherwise.data)) {
      result[k] =
          *(blends ? target + at[k][Select::kTarget]
                   : static_cast<const T*>(operands.otherwise.data) + at[k][Select::kOtherwise]);
    }
  }
#pragma unroll
  for (int k = 0; k < kBatch; ++k) {
    if (chosen[k]) result[k] = selected[k] ^ from_pattern<T>(operands.sign_flip);
    if (writes[k]) target[at[k][Select::kTarget]] = result[k];
  }
}

}  // namespace tchk::kernels::elementwise
