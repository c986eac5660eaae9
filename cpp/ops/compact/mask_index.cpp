#include "cpp/ops/compact/mask_index.h"

#include <ATen/ExpandUtils.h>
#include <ATen/TensorUtils.h>

#include "cpp/core/elements.h"
#include "cpp/core/reach.h"
#include "cpp/core/views.h"
#include "cpp/ops/compact/masked_scatter.h"
#include "cpp/ops/compact/masked_select.h"
#include "cpp/ops/compact/nonzero.h"
#include "cpp/ops/index/row_move.h"
#include "cpp/ops/select/engine.h"
#include "cpp/ops/select/masked_fill.h"

namespace tchk {
namespace {

// `t` with the mask's dimensions merged into one, or undefined if that takes a copy.
Tensor as_rows(const Tensor& t, const Tensor& mask) {
  const auto leading =
      at::detail::computeStride(t.sizes().slice(0, mask.dim()), t.strides().slice(0, mask.dim()),
                                at::DimVector{mask.numel()});
  if (!leading) return {};
  at::DimVector sizes(t.sizes().slice(mask.dim() - 1)), strides(t.strides().slice(mask.dim() - 1));
  sizes[0] = mask.numel();
  strides[0] = leading->front();
  return t.as_strided(sizes, strides);
}

// aten lays the result out as for an elementwise op on one row, repeated, and a column of indices.
Tensor lay_out_selection(Tensor out, const Tensor& rows, const Tensor& positions) {
  at::DimVector sizes(rows.sizes()), strides(rows.strides()), column(rows.dim(), 1);
  sizes[0] = column[0] = positions.size(0);
  strides[0] = 0;
  const Tensor repeated_row = rows.as_strided(sizes, strides);
  const Tensor indices = positions.select(1, 0).reshape(column);
  lay_out_output(out, rows.scalar_type(), {&repeated_row, &indices});
  return out;
}

Outcome<> covers_rows(const Tensor& t, const Tensor& mask) {
  TCHK_TRY(share_gpu({&t, &mask}));
  if (!is_bool_or_numeric(t.scalar_type())) return Decline::kDtype;
  return ok_if(t.numel() > 0, Decline::kShape);
}

// `mask` with a dimension of length 1 for each that it lacks at the end.
Tensor over_rows(const Tensor& mask, const Tensor& t) {
  Tensor widened = mask;
  while (widened.dim() < t.dim()) widened = widened.unsqueeze(-1);
  return widened;
}

}  // namespace

Tensor sole_mask(const Tensor& t, const Indices& indices) {
  if (indices.size() != 1) return {};
  const Tensor mask = indices.get(0).value_or(Tensor());
  const bool fits = mask.defined() && mask.scalar_type() == at::kBool && mask.dim() > 0 &&
                    mask.dim() <= t.dim() && mask.sizes() == t.sizes().slice(0, mask.dim());
  return fits ? mask : Tensor();
}

Outcome<Tensor> try_index(const Tensor& t, const Indices& indices) {
  return try_index_out(t, indices, {});
}

Outcome<Tensor> try_index_out(const Tensor& t, const Indices& indices, const Tensor& out) {
  const Tensor mask = indices.get(0).value();
  if (mask.dim() == t.dim()) return try_masked_select_out(t, mask, out);
  TCHK_TRY(covers_rows(t, mask));
  TCHK_TRY(covers_selection_out(t, mask, out));
  const Tensor rows = as_rows(t, mask);
  if (!rows.defined()) return Decline::kLayout;
  const Tensor positions = true_positions(mask);
  Tensor selection = lay_out_selection(out, rows, positions);
  Launch launch(t.device());
  move_listed_rows(launch, selection, rows, positions, Listed::kSources);
  return selection;
}

Outcome<Tensor> try_index_put_(const Tensor& t, const Indices& indices, const Tensor& values,
                               bool accumulate, bool /*unsafe*/) {
  if (accumulate) return Decline::kArgument;
  const Tensor mask = indices.get(0).value();
  // aten makes this a masked fill too.
  if (values.is_cpu() && values.numel() == 1) {
    return try_masked_fill_(t, over_rows(mask, t), values.item());
  }
  TCHK_TRY(covers_rows(t, mask));
  TCHK_TRY(share_gpu({&t, &values}));
  if (values.scalar_type() != t.scalar_type()) return Decline::kDtype;
  if (may_overlap_itself(t) || may_overlap(t, values) || may_overlap(t, mask)) {
    return Decline::kOverlap;
  }
  // The same for every selected row, so their number does not matter.
  at::DimVector shape(t.sizes().slice(mask.dim() - 1));
  shape[0] = 1;
  if (at::is_expandable_to(values.sizes(), shape)) {
    Launch launch(t.device());
    launch_update(launch, t, over_rows(mask, t), values, Unselected::kUntouched);
    return t;
  }

  if (mask.dim() == t.dim()) {
    if (values.dim() != 1) return Decline::kShape;
    return try_masked_scatter_(t, mask, values, SourceRule::kDeclineUnlessExact);
  }
  const Tensor rows = as_rows(t, mask);
  if (!rows.defined()) return Decline::kLayout;
  const Tensor positions = true_positions(mask);
  shape[0] = positions.size(0);
  if (!at::is_expandable_to(values.sizes(), shape)) return Decline::kShape;
  Launch launch(t.device());
  move_listed_rows(launch, rows, values.expand(shape), positions, Listed::kTargets);
  return t;
}

}  // namespace tchk
