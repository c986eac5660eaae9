#pragma once

#include "cpp/bridge.h"

namespace tchk {

// Copies as many of `rows` as fit into `padding`, and returns that with the number of `rows`.
BoxedTensors pad_rows(const Tensor& rows, const Tensor& padding);

// A Padded lends its tensors out, and a shallow clone of one can be reshaped.
void require_padded(const Tensor& values, const Tensor& count);

}  // namespace tchk
