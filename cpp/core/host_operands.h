// Tensors in host memory that take part in GPU work.
#pragma once

#include "cpp/runtime/tensor.h"
#include "cuda/core/launch.h"

namespace tchk {

// Comes before the CPU reads these in place of a kernel. Like the kernel, it has to see what
// earlier work on the device's current stream writes to pinned memory.
void wait_if_pinned(TensorPtrs tensors, c10::Device device);

// Which end of a copy lies in host memory. `source` may be null.
kernels::HostSide host_side_of(const Tensor& target, const Tensor* source);

// Uninitialised and contiguous, in one of libtorch's cached pinned blocks.
Tensor pinned_empty(at::IntArrayRef sizes, at::ScalarType dtype);
// The same, with dimensions in the order of `t`'s.
Tensor pinned_empty_like(const Tensor& t);

}  // namespace tchk
