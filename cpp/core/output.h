// The shapes and strides that aten gives a new result.
#pragma once

#include "cpp/runtime/tensor.h"

namespace tchk {

// Nothing if the shapes do not broadcast together, or the result has too many elements to count.
std::optional<at::DimVector> broadcast_shape(at::IntArrayRef a, at::IntArrayRef b);
// The same for tensors. Any but the first may be null, for a scalar.
std::optional<at::DimVector> broadcast_shape(TensorPtrs tensors);

// For an elementwise op whose inputs broadcast to `shape`. This is TensorIterator's rule, without
// the microsecond that it takes to build one.
at::DimVector elementwise_strides(at::IntArrayRef shape, TensorPtrs inputs);

// For a copy of `t` that has no gaps, with its dimensions in the same order.
at::DimVector dense_strides_like(const Tensor& t);

}  // namespace tchk
