// The ops that copy each element from a place that its coordinates give.
#pragma once

#include "cpp/compat.h"
#include "cpp/core/outcome.h"
#include "cuda/map/remap.h"

namespace tchk {

Outcome<Tensor> try_roll(const Tensor& t, c10::SymIntArrayRef shifts, at::IntArrayRef dims);
Outcome<Tensor> try_flip(const Tensor& t, at::IntArrayRef dims);
Outcome<Tensor> try_triu(const Tensor& t, compat::Diagonal diagonal);
Outcome<Tensor> try_tril(const Tensor& t, compat::Diagonal diagonal);

Outcome<Tensor> try_constant_pad_nd(const Tensor& t, c10::SymIntArrayRef padding,
                                    const at::Scalar& value);
// Otherwise aten's way is better: a fill, if there is padding to add, and a copy. Both are ours.
bool pads_best_in_one_pass(const Tensor& t, c10::SymIntArrayRef padding, const at::Scalar& value);

// `rule` is kNearest or kNearestExact. There is a scale for each dimension that is resized.
Outcome<Tensor> try_upsample(kernels::Rule rule, const Tensor& t, c10::SymIntArrayRef sizes,
                             c10::ArrayRef<std::optional<double>> scales);

// The same with aten's arguments.
template <kernels::Rule Rule, class... Scales>
Outcome<Tensor> try_upsample_by(const Tensor& t, c10::SymIntArrayRef sizes, Scales... scales) {
  return try_upsample(Rule, t, sizes, {scales...});
}

}  // namespace tchk
