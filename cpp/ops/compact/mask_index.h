// Indexing by one boolean mask, which aten reaches through its general indexing ops.
#pragma once

#include "cpp/ops/index/picks.h"

namespace tchk {

// The mask, if `indices` is one boolean mask over the leading dimensions of `t`. Else undefined.
Tensor sole_mask(const Tensor& t, const Indices& indices);

// These take only `indices` that are such a mask.

// t[mask]
Outcome<Tensor> try_index(const Tensor& t, const Indices& indices);
// Allocates its result if `out` is undefined.
Outcome<Tensor> try_index_out(const Tensor& t, const Indices& indices, const Tensor& out);
// t[mask] = values
Outcome<Tensor> try_index_put_(const Tensor& t, const Indices& indices, const Tensor& values,
                               bool accumulate, bool unsafe);

}  // namespace tchk
