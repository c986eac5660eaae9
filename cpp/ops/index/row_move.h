// Hands rows to the kernels that move them.
#pragma once

#include "cpp/core/launch.h"
#include "cuda/index/row_move.h"

namespace tchk {

// Both tensors are reachable, with lazy signs within a `sign_flip` of each other.
kernels::RowTensors row_tensors(Launch& launch, const Tensor& dst, const Tensor& src);

enum class Listed { kTargets, kSources };

// Copies between the rows in `list` of one tensor and the first rows of the other. `list` is
// reachable, consecutive and valid, with no repeats among targets.
void move_listed_rows(Launch& launch, const Tensor& dst, const Tensor& src, const Tensor& list,
                      Listed listed);

}  // namespace tchk
