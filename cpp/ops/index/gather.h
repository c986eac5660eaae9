// Reads by an integer index. `embedding` comes here as `index_select`.
#pragma once

#include "cpp/ops/index/picks.h"

namespace tchk {

// Each *_out allocates its result if `out` is undefined.
Outcome<Tensor> try_index_select(const Tensor& t, int64_t dim, const Tensor& index);
Outcome<Tensor> try_index_select_out(const Tensor& t, int64_t dim, const Tensor& index,
                                     const Tensor& out);
Outcome<Tensor> try_gather(const Tensor& t, int64_t dim, const Tensor& index, bool sparse_grad);
Outcome<Tensor> try_gather_out(const Tensor& t, int64_t dim, const Tensor& index, bool sparse_grad,
                               const Tensor& out);

// t[i], t[:, i] and so on. These take only `indices` that have a `sole_integer_index`.
Outcome<Tensor> try_integer_index(const Tensor& t, const Indices& indices);
Outcome<Tensor> try_integer_index_out(const Tensor& t, const Indices& indices, const Tensor& out);

}  // namespace tchk
