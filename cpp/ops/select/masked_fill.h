#pragma once

#include "cpp/core/outcome.h"

namespace tchk {

Outcome<Tensor> try_masked_fill(const Tensor& t, const Tensor& mask, const at::Scalar& value);
Outcome<Tensor> try_masked_fill_(const Tensor& t, const Tensor& mask, const at::Scalar& value);

// Like aten, these two wait for a `value` that is on a GPU.
Outcome<Tensor> try_masked_fill(const Tensor& t, const Tensor& mask, const Tensor& value);
Outcome<Tensor> try_masked_fill_(const Tensor& t, const Tensor& mask, const Tensor& value);

}  // namespace tchk
