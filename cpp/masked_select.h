// See fill.h for what try_* means.
#pragma once

#include "cpp/bridge.h"

namespace tchk {

// Whether a selection from `t` can be written straight to `out`, once that is resized.
bool can_receive(const Tensor& out, const Tensor& t, const Tensor& mask);

// Allocates `out` if it is undefined.
bool try_masked_select(const Tensor& t, const Tensor& mask, Tensor& out);

}  // namespace tchk
