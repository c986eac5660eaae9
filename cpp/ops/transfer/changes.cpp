#include "cpp/ops/transfer/changes.h"

#include <ATen/ops/nonzero.h>
#include <ATen/ops/scalar_tensor.h>
#include <ATen/ops/where.h>

#include "cpp/core/checks.h"
#include "cpp/core/dispatcher.h"
#include "cpp/core/elements.h"
#include "cpp/core/views.h"
#include "cuda/transfer/changes.h"

namespace tchk {
namespace {

Pending find_changes_with_aten(const Tensor& current, const Tensor& base, int64_t capacity) {
  const auto bytes_by_element = [](const Tensor& t) {
    const Tensor flat = stored_bits(t).clone(at::MemoryFormat::Contiguous).view({-1, 1});
    return flat.view(at::kByte);
  };
  const Tensor differs = bytes_by_element(current).ne(bytes_by_element(base)).any(1);
  const Tensor changed = at::nonzero(differs).select(1, 0);
  const Tensor indices = changed.slice(0, 0, capacity);
  const Tensor values = stored_bits(current).take(indices);
  // Downloads come first: an error in them must leave `base` as it was.
  std::vector<Tensor> results = {indices.cpu(), values.cpu().view(base.scalar_type()),
                                 at::scalar_tensor(changed.size(0), at::kLong)};
  // `put_` would do this by index, but deterministic mode refuses it.
  if (changed.size(0) > capacity) differs.slice(0, changed[capacity].item<int64_t>()).zero_();
  Tensor target = stored_bits(base);
  at::where_out(target, differs.view(base.sizes()), stored_bits(current), target);
  return {nullptr, std::move(results)};
}

Pending queue_changes(const Tensor& current, const Tensor& base, int64_t capacity,
                      const kernels::Layout<kernels::Changes::kOperands>& layout) {
  std::vector<Tensor> results = {pinned_empty({capacity}, at::kLong),
                                 pinned_empty({capacity}, base.scalar_type()),
                                 pinned_empty({}, at::kLong)};
  Launch launch(base.device());
  kernels::Changes changes;
  changes.base = launch.write(base);
  changes.current = launch.read(current);
  changes.layout = layout;
  changes.width = width_of(base);
  changes.scratch = launch.scratch(changes.scratch_bytes());
  changes.capacity = capacity;
  changes.indices = launch.write_as<int64_t>(results[0]);
  changes.values = launch.write(results[1]);
  changes.total = launch.write_as<int64_t>(results[2]);
  runtime::check(kernels::find_changes(changes, launch.stream()));
  return {launch.record(), std::move(results)};
}

}  // namespace

Pending find_changes(const Tensor& tracked, const Tensor& base, int64_t capacity) {
  require_data(tracked, "current");
  // Weights that require grad are the usual input, and they are only read.
  const Tensor current = tracked.detach().resolve_conj().resolve_neg();
  require_copyable(base, "base", current, "current");
  require_same_device(current, "current", base, "base");
  if (current.sizes() != base.sizes()) {
    invalid("`current` must have the shape of `base`, ", base.sizes(), ", but has ",
            current.sizes());
  }
  if (base.is_conj() || base.is_neg()) {
    invalid("`base` must store its values, but is a lazily conjugated or negated view");
  }
  capacity = std::min(capacity, base.numel());
  require_capacity(capacity, width_of(base));
  runtime::refuse_in_capture("touches host memory");

  const auto layout = layout_of(base.sizes(), {&current, &base});
  Outcome<> covered = share_gpu({&base, &current});
  if (covered && layout.ndim() > kernels::kMaxWholeDims) covered = Decline::kLayout;
  Pending pending = counted(covered) ? queue_changes(current, base, capacity, layout)
                                     : find_changes_with_aten(current, base, capacity);
  bump_version(base);
  return pending;
}

}  // namespace tchk
