// libtorch's tensor, under the names that every layer uses.
#pragma once

#include <ATen/core/Tensor.h>

namespace tchk {

using at::Tensor;
using TensorPtrs = c10::ArrayRef<const Tensor*>;

}  // namespace tchk
