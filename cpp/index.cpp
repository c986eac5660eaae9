#include "cpp/index.h"

#include <ATen/ExpandUtils.h>
#include <ATen/native/Resize.h>
#include <ATen/ops/empty.h>

#include "cpp/compact.h"
#include "cpp/elements.h"
#include "cpp/masked.h"
#include "cpp/nonzero.h"
#include "cpp/rows.h"
#include "cpp/select.h"
#include "cpp/views.h"

namespace tchk {
namespace {

// `t` with the mask's dimensions merged into one, or undefined if that takes a copy.
Tensor as_rows(const Tensor& t, const Tensor& mask) {
  at::DimVector sizes(t.sizes().slice(mask.dim() - 1));
  sizes[0] = mask.numel();
  const auto strides = at::detail::computeStride(t.sizes(), t.strides(), sizes);
  return strides ? t.as_strided(sizes, *strides) : Tensor();
}

at::DimVector selected_shape(const Tensor& rows, int64_t count) {
  at::DimVector sizes(rows.sizes());
  sizes[0] = count;
  return sizes;
}

// Moves the rows at `positions` of one tensor to or from the first rows of the other.
void move_selected(const Tensor& dst, const Tensor& src, const Tensor& positions, bool scatters) {
  Launch launch(dst.device());
  kernels::TrustedPairs pairs;
  pairs.length = positions.size(0);
  (scatters ? pairs.targets : pairs.sources) = static_cast<const int64_t*>(launch.read(positions));
  runtime::check(kernels::move_rows(row_tensors(launch, dst, src), pairs, launch.stream()));
}

bool covers_rows(const Tensor& t, const Tensor& mask) {
  return is_plain(t.scalar_type()) && share_gpu({&t, &mask}) && t.numel() > 0 &&
         t.dim() - mask.dim() <= kernels::kMaxWholeRank;
}

// `mask` with a dimension of length 1 for each that it lacks at the end.
Tensor over_rows(const Tensor& mask, const Tensor& t) {
  Tensor widened = mask;
  while (widened.dim() < t.dim()) widened = widened.unsqueeze(-1);
  return widened;
}

int64_t count_and_wait(const Tensor& mask) {
  runtime::announce_wait();
  Launch launch(mask.device());
  const HostCount total(launch);
  launch_count(launch, mask, total.device_address());
  const int64_t count = total.await();
  launch.forget_host_memory();
  return count;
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
  // aten orders the result's dimensions like the input's, which only here is surely contiguous.
  if (!covers_rows(t, mask) || !t.is_contiguous()) return false;
  if (out.defined() && !can_receive(out, t, mask)) return false;
  const Tensor rows = as_rows(t, mask), positions = true_positions(mask);
  const at::DimVector sizes = selected_shape(rows, positions.size(0));
  if (out.defined()) {
    at::native::resize_output(out, sizes);
  } else {
    out = at::empty(sizes, t.options());
  }
  move_selected(out, rows, positions, /*scatters=*/false);
  return true;
}

bool try_index_put_(const Tensor& t, const Tensor& mask, const Tensor& values) {
  if (values.is_cpu() && values.numel() == 1) {
    return try_masked_fill_(t, over_rows(mask, t), values.item());
  }
  if (!covers_rows(t, mask) || values.scalar_type() != t.scalar_type() || !share_gpu({&t, &values}) ||
      may_overlap_itself(t) || may_overlap(t, values) || may_overlap(t, mask)) {
    return false;
  }
  // The same for every selected row, so their number does not matter.
  at::DimVector shape(t.sizes().slice(mask.dim() - 1));
  shape[0] = 1;
  if (at::is_expandable_to(values.sizes(), shape)) {
    Launch launch(t.device());
    launch_update(launch, t, over_rows(mask, t), values);
    return true;
  }

  if (mask.dim() == t.dim()) {
    return values.dim() == 1 && count_and_wait(mask) == values.size(0) &&
           try_masked_scatter_(t, mask, values, ShortSource::kAssertOnDevice);
  }
  const Tensor rows = as_rows(t, mask);
  if (!rows.defined()) return false;
  const Tensor positions = true_positions(mask);
  shape[0] = positions.size(0);
  if (!at::is_expandable_to(values.sizes(), shape)) return false;
  move_selected(rows, values.expand(shape), positions, /*scatters=*/true);
  return true;
}

}  // namespace tchk
