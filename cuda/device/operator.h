// The scalar ops that math.cuh computes.
#pragma once

#include "cuda/device/base.h"

namespace tchk::kernels {

// Comparisons give 1 or 0.
enum class Operator : uint8_t { kAdd, kMul, kDiv, kEq, kNe, kLt, kLe, kGt, kGe };

}  // namespace tchk::kernels
