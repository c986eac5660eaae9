#include "cpp/ops/index/scatter.h"

#include <ATen/ExpandUtils.h>

#include "cpp/core/elements.h"
#include "cpp/core/host_operands.h"
#include "cpp/core/views.h"
#include "cpp/runtime/waits.h"

namespace tchk {
namespace {

using kernels::IndexOp;

// Whether some index comes twice along `dim`. Negative ones count back from `bound`.
bool has_repeats(const Tensor& index, int64_t dim, int64_t bound) {
  const Tensor sorted = std::get<0>(index.to(at::kLong).remainder(bound).sort(dim));
  return sorted.diff(1, dim).eq(0).any().item<bool>();
}

Outcome<Tensor> try_fill_picks(IndexOp op, const Outcome<Picks>& picks, at::ScalarType dtype,
                               const at::Scalar& value) {
  if (!picks) return picks.reason();
  const auto pattern = pattern_of(value, dtype);
  if (!pattern || (value.isComplex() && !at::isComplexType(dtype))) return Decline::kArgument;
  return picks->try_fill(op, *pattern);
}

}  // namespace

Outcome<Tensor> try_index_copy_(const Tensor& t, int64_t dim, const Tensor& index,
                                const Tensor& source) {
  if (index.scalar_type() != at::kLong) return Decline::kDtype;
  const Outcome<Picks> picks = Picks::of_listed_slices(t, dim, index);
  if (!picks) return picks.reason();
  if (source.sizes() != picks->shape()) return Decline::kShape;
  return picks->try_write(IndexOp::kIndexCopy, source);
}

bool index_copy_races(const Tensor& t, int64_t dim, const Tensor& index, const Tensor&) {
  return has_repeats(index.flatten(), 0, t.size(dim));
}

Outcome<Tensor> try_index_fill_(const Tensor& t, int64_t dim, const Tensor& index,
                                const at::Scalar& value) {
  if (index.scalar_type() != at::kLong) return Decline::kDtype;
  return try_fill_picks(IndexOp::kIndexFill, Picks::of_listed_slices(t, dim, index),
                        t.scalar_type(), value);
}

Outcome<Tensor> try_scatter_(const Tensor& t, int64_t dim, const Tensor& index,
                             const Tensor& source) {
  const Outcome<Picks> picks = Picks::of_elements(t, dim, index);
  if (!picks) return picks.reason();
  const at::IntArrayRef shape = picks->shape(), sizes = source.sizes();
  if (!std::equal(shape.begin(), shape.end(), sizes.begin(), sizes.end(), std::less_equal())) {
    return Decline::kShape;
  }
  return picks->try_write(IndexOp::kScatter, source);
}

bool scatter_races(const Tensor& t, int64_t dim, const Tensor& index, const Tensor&) {
  return has_repeats(index, dim, t.size(dim));
}

Outcome<Tensor> try_scatter_(const Tensor& t, int64_t dim, const Tensor& index,
                             const at::Scalar& value) {
  return try_fill_picks(IndexOp::kScatter, Picks::of_elements(t, dim, index), t.scalar_type(),
                        value);
}

Outcome<Tensor> try_integer_index_put_(const Tensor& t, const Indices& indices,
                                       const Tensor& values, bool accumulate, bool /*unsafe*/) {
  if (accumulate) return Decline::kArgument;
  const Outcome<Picks> picks = Picks::of_indices(t, indices);
  if (!picks) return picks.reason();
  if (!at::is_expandable_to(values.sizes(), picks->shape())) return Decline::kShape;
  if (!is_cpu_scalar(values)) return picks->try_write(IndexOp::kIndexPut, values);

  if (values.scalar_type() != t.scalar_type()) return Decline::kDtype;
  // aten uploads the value and waits. Where that is an error, the program must still get it.
  if (!runtime::may_wait(t.device())) return Decline::kDevice;
  wait_if_pinned({&values}, t.device());
  return picks->try_fill(IndexOp::kIndexPut,
                         repeated_element(values.const_data_ptr(), width_of(t)));
}

bool index_put_races(const Tensor& t, const Indices& indices, const Tensor&, bool, bool) {
  const int64_t dim = sole_integer_index(indices).value();
  return has_repeats(indices.get(dim)->flatten(), 0, t.size(dim));
}

}  // namespace tchk
