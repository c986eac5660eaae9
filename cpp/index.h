// Indexing by one boolean mask, which aten reaches through its general indexing ops. See fill.h
// for what try_* means.
#pragma once

#include <ATen/core/List.h>

#include "cpp/bridge.h"

namespace tchk {

using Indices = c10::List<std::optional<Tensor>>;

// The mask, if `indices` is one boolean mask over the leading dimensions of `t`. Else undefined.
Tensor sole_mask(const Tensor& t, const Indices& indices);

// out = t[mask]. Allocates `out` if it is undefined.
bool try_index(const Tensor& t, const Tensor& mask, Tensor& out);
// t[mask] = values
bool try_index_put_(const Tensor& t, const Tensor& mask, const Tensor& values);

}  // namespace tchk
