// The dtypes that kernels convert and compute in.
#pragma once

#include "cuda/device/base.h"

namespace tchk::kernels {

// In the order of `width_of`.
enum class Dtype : uint8_t { kBool, kU8, kF16, kBf16, kF32, kI32, kI64 };

TCHK_HOST_DEVICE constexpr int width_of(Dtype dtype) {
  constexpr int kWidths[] = {1, 1, 2, 2, 4, 4, 8};
  return kWidths[static_cast<int>(dtype)];
}

}  // namespace tchk::kernels
