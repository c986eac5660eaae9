#include "cpp/index.h"

#include <ATen/ExpandUtils.h>
#include <ATen/TensorUtils.h>

#include "cpp/elements.h"
#include "cpp/masked_scatter.h"
#include "cpp/masked_select.h"
#include "cpp/nonzero.h"
#include "cpp/row_move.h"
#include "cpp/select.h"
#include "cpp/views.h"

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
void lay_out_selection(Tensor& out, const Tensor& rows, const Tensor& positions) {
  at::DimVector sizes(rows.sizes()), strides(rows.strides()), column(rows.dim(), 1);
  sizes[0] = column[0] = positions.size(0);
  strides[0] = 0;
  const Tensor repeated_row = rows.as_strided(sizes, strides);
  const Tensor indices = positions.select(1, 0).reshape(column);
  lay_out_output(out, rows.scalar_type(), {&repeated_row, &indices});
}

bool covers_rows(const Tensor& t, const Tensor& mask) {
  return is_plain(t.scalar_type()) && share_gpu({&t, &mask}) && t.numel() > 0;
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

bool try_index(const Tensor& t, const Tensor& mask, Tensor& out) {
  if (mask.dim() == t.dim()) return try_masked_select(t, mask, out);
  if (!covers_rows(t, mask) || (out.defined() && !can_receive(out, t, mask))) return false;
  const Tensor rows = as_rows(t, mask);
  if (!rows.defined()) return false;
  const Tensor positions = true_positions(mask);
  lay_out_selection(out, rows, positions);
  Launch launch(t.device());
  move_listed_rows(launch, out, rows, positions, Listed::kSources);
  return true;
}

bool try_index_put_(const Tensor& t, const Tensor& mask, const Tensor& values) {
  // aten makes this a masked fill too.
  if (values.is_cpu() && values.numel() == 1) {
    return try_masked_fill_(t, over_rows(mask, t), values.item());
  }
  if (!covers_rows(t, mask) || values.scalar_type() != t.scalar_type() ||
      !share_gpu({&t, &values}) || may_overlap_itself(t) || may_overlap(t, values) ||
      may_overlap(t, mask)) {
    return false;
  }
  // The same for every selected row, so their number does not matter.
  at::DimVector shape(t.sizes().slice(mask.dim() - 1));
  shape[0] = 1;
  if (at::is_expandable_to(values.sizes(), shape)) {
    Launch launch(t.device());
    launch_update(launch, t, over_rows(mask, t), values, Unselected::kUntouched);
    return true;
  }

  if (mask.dim() == t.dim()) {
    return values.dim() == 1 &&
           try_masked_scatter_(t, mask, values, SourceRule::kDeclineUnlessExact);
  }
  const Tensor rows = as_rows(t, mask);
  if (!rows.defined()) return false;
  const Tensor positions = true_positions(mask);
  shape[0] = positions.size(0);
  if (!at::is_expandable_to(values.sizes(), shape)) return false;
  Launch launch(t.device());
  move_listed_rows(launch, rows, values.expand(shape), positions, Listed::kTargets);
  return true;
}

}  // namespace tchk
