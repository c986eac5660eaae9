// cat, and so stack, which aten turns into it.
#pragma once

#include <ATen/core/IListRef.h>

#include "cpp/core/outcome.h"

namespace tchk {

Outcome<Tensor> try_cat(const at::ITensorListRef& inputs, int64_t dim);
Outcome<Tensor> try_cat_out(const at::ITensorListRef& inputs, int64_t dim, const Tensor& out);

}  // namespace tchk
