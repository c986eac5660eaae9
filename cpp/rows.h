#pragma once

#include "cpp/launch.h"
#include "cuda/rows.h"

namespace tchk {

// Whether the row kernels take rows of this geometry and these lazy signs.
bool kernels_cover_rows(const Tensor& dst, const Tensor& src);

// Two reachable tensors, whose rows the kernels cover.
kernels::RowTensors row_tensors(Launch& launch, const Tensor& dst, const Tensor& src);

}  // namespace tchk
