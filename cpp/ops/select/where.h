#pragma once

#include "cpp/core/outcome.h"

namespace tchk {

Outcome<Tensor> try_where(const Tensor& condition, const Tensor& t, const Tensor& other);
// Allocates its result if `out` is undefined.
Outcome<Tensor> try_where_out(const Tensor& condition, const Tensor& t, const Tensor& other,
                              const Tensor& out);
// Unlike aten, this takes a CPU scalar even where it may not wait.
Outcome<Tensor> try_where_by_value(const Tensor& condition, const Tensor& t, const Tensor& other);
Outcome<Tensor> try_where_scalar(const Tensor& condition, const Tensor& t, const at::Scalar& other);

}  // namespace tchk
