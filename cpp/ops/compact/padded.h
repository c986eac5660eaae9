#pragma once

#include "cpp/runtime/tensor.h"

namespace tchk {

// A fixed number of rows, and on the same device how many were selected.
struct Padded {
  Tensor values;
  Tensor count;
};

// Copies as many of `rows` as fit into `padding`, which becomes the values.
Padded pad_rows(const Tensor& rows, const Tensor& padding);

// Rust lends the two tensors out, and a shallow clone of one can be reshaped.
void require_padded(const Tensor& values, const Tensor& count);

}  // namespace tchk
