#pragma once

#include <vector>

#include "cpp/core/outcome.h"
#include "cpp/ops/compact/padded.h"

namespace tchk {

Outcome<> covers_masked_select(const Tensor& t, const Tensor& mask);
// Whether a selection from `t` can be written straight to `out`, once that is resized. It can if
// `out` is undefined.
Outcome<> covers_selection_out(const Tensor& t, const Tensor& mask, const Tensor& out);

Outcome<Tensor> try_masked_select(const Tensor& t, const Tensor& mask);
// Allocates its result if `out` is undefined.
Outcome<Tensor> try_masked_select_out(const Tensor& t, const Tensor& mask, const Tensor& out);
Outcome<Padded> try_masked_select_padded(const Tensor& t, const Tensor& mask, int64_t capacity);

// Selects from each of `ts`, which are covered, with one wait for all. Skips one whose result is
// defined already.
void select_from_each(TensorPtrs ts, const Tensor& mask, std::vector<Tensor>& results);

}  // namespace tchk
