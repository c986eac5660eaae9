#pragma once

#include "cpp/runtime/tensor.h"

namespace tchk {

// Checks that `t` is a host tensor, and pins its storage if there is a GPU.
void pin_in_place(const Tensor& t);
// In memory of its own, of the exact size.
Tensor pinned_zeros(at::IntArrayRef sizes, at::ScalarType dtype);

}  // namespace tchk
