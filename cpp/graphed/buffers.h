// The tensors through which values enter and leave a graph.
#pragma once

#include "cpp/runtime/tensor.h"

namespace tchk::graphed {

// A tensor on which ops run as on `input`: it has the same strides, but for long gaps.
Tensor stand_in_for(const Tensor& input);

// A view that does not own its memory. Graphs that share a pool can then all use that memory, which
// is sound because each call fills and empties its buffers while no other graph runs.
Tensor borrowed(const Tensor& t);

// Gives the caller a copy of a result. If the original `had_history`, a backward pass that reaches
// the copy fails, where a plain copy would silently pass no gradient on.
Tensor hand_over(const Tensor& copy, bool had_history);

}  // namespace tchk::graphed
