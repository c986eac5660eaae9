#include "cpp/ops/index/gather.h"

#include <c10/util/strides.h>

namespace tchk {

using kernels::IndexOp;

Outcome<Tensor> try_index_select(const Tensor& t, int64_t dim, const Tensor& index) {
  return try_index_select_out(t, dim, index, {});
}

Outcome<Tensor> try_index_select_out(const Tensor& t, int64_t dim, const Tensor& index,
                                     const Tensor& out) {
  const Outcome<Picks> picks = Picks::of_listed_slices(t, dim, index);
  if (!picks) return picks.reason();
  return picks->try_read(IndexOp::kIndexSelect, out, c10::contiguous_strides(picks->shape()));
}

Outcome<Tensor> try_gather(const Tensor& t, int64_t dim, const Tensor& index, bool sparse_grad) {
  return try_gather_out(t, dim, index, sparse_grad, {});
}

Outcome<Tensor> try_gather_out(const Tensor& t, int64_t dim, const Tensor& index,
                               bool /*sparse_grad*/, const Tensor& out) {
  const Outcome<Picks> picks = Picks::of_elements(t, dim, index);
  if (!picks) return picks.reason();
  return picks->try_read(IndexOp::kGather, out, c10::contiguous_strides(picks->shape()));
}

Outcome<Tensor> try_integer_index(const Tensor& t, const Indices& indices) {
  return try_integer_index_out(t, indices, {});
}

Outcome<Tensor> try_integer_index_out(const Tensor& t, const Indices& indices, const Tensor& out) {
  const Outcome<Picks> picks = Picks::of_indices(t, indices);
  if (!picks) return picks.reason();
  return picks->try_read(IndexOp::kIndex, out, picks->strides_of_indexed());
}

}  // namespace tchk
