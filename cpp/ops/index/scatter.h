// Writes by an integer index, of the kinds that do not accumulate.
//
// Where an index repeats, any one of the writes to each element may win, as in aten. Each *_races
// says whether a call that is served has such an index.
#pragma once

#include "cpp/ops/index/picks.h"

namespace tchk {

Outcome<Tensor> try_index_copy_(const Tensor& t, int64_t dim, const Tensor& index,
                                const Tensor& source);
bool index_copy_races(const Tensor& t, int64_t dim, const Tensor& index, const Tensor& source);
Outcome<Tensor> try_index_fill_(const Tensor& t, int64_t dim, const Tensor& index,
                                const at::Scalar& value);

Outcome<Tensor> try_scatter_(const Tensor& t, int64_t dim, const Tensor& index,
                             const Tensor& source);
bool scatter_races(const Tensor& t, int64_t dim, const Tensor& index, const Tensor& source);
Outcome<Tensor> try_scatter_(const Tensor& t, int64_t dim, const Tensor& index,
                             const at::Scalar& value);

// t[i] = values, and so on. These take only `indices` that have a `sole_integer_index`.
Outcome<Tensor> try_integer_index_put_(const Tensor& t, const Indices& indices,
                                       const Tensor& values, bool accumulate, bool unsafe);
bool index_put_races(const Tensor& t, const Indices& indices, const Tensor& values, bool accumulate,
                     bool unsafe);

}  // namespace tchk
