#include "cpp/ops/map/engine.h"

#include "cuda/core/gpu.h"

namespace tchk {

std::optional<kernels::Dtype> kernel_dtype(at::ScalarType dtype) {
  switch (dtype) {
    case at::kBool:
      return kernels::Dtype::kBool;
    case at::kByte:
      return kernels::Dtype::kU8;
    case at::kHalf:
      return kernels::Dtype::kF16;
    case at::kBFloat16:
      return kernels::Dtype::kBf16;
    case at::kFloat:
      return kernels::Dtype::kF32;
    case at::kInt:
      return kernels::Dtype::kI32;
    case at::kLong:
      return kernels::Dtype::kI64;
    default:
      return std::nullopt;
  }
}

Outcome<> covers_rounding_to(at::ScalarType dtype) {
  return ok_if(dtype != at::kBFloat16 || kernels::current_gpu().major >= 8, Decline::kDtype);
}

}  // namespace tchk
