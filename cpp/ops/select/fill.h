#pragma once

#include "cpp/core/outcome.h"

namespace tchk {

Outcome<Tensor> try_zero_(const Tensor& t);
Outcome<Tensor> try_fill_(const Tensor& t, const at::Scalar& value);
Outcome<Tensor> try_fill_(const Tensor& t, const Tensor& value);
Outcome<Tensor> try_full(at::IntArrayRef sizes, const at::Scalar& value,
                         const at::TensorOptions& options);

}  // namespace tchk
