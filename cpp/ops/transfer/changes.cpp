#include "cpp/ops/transfer/changes.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/nonzero.h>
#include <ATen/ops/where.h>
#include <ATen/ops/zeros.h>

#include <map>

#include "cpp/core/checks.h"
#include "cpp/core/dispatcher.h"
#include "cpp/core/elements.h"
#include "cpp/core/host_operands.h"
#include "cpp/core/reach.h"
#include "cpp/core/views.h"
#include "cpp/runtime/capture.h"
#include "cpp/runtime/stream.h"
#include "cuda/transfer/changes.h"

namespace tchk {
namespace {

struct Tracked {
  kernels::Layout<kernels::Changes::kOperands> layout() const {
    return layout_of(base.sizes(), {&current, &base});
  }
  Tensor shape() const { return at::empty({}, at::kByte).expand(base.sizes()); }

  Tensor current;
  const Tensor& base;
  Unread unread = {};
};

Tracked checked(const Tensor& tracked, const char* name, const Tensor& base,
                const char* base_name) {
  require_data(tracked, name);
  // Weights that require grad are the usual input, and they are only read.
  const Tensor current = tracked.detach().resolve_conj().resolve_neg();
  require_copyable(base, base_name, current, name);
  require_same_device(current, name, base, base_name);
  require_same_shape(current, name, base, base_name);
  if (base.is_conj() || base.is_neg()) {
    invalid("`", base_name, "` must store its values, but is a lazily conjugated or negated view");
  }
  return {current, base};
}

Outcome<> covers_changes(const std::vector<Tracked>& all) {
  for (const Tracked& one : all) {
    TCHK_TRY(share_gpu({&one.base, &one.current}));
    if (one.layout().ndim() > kernels::kMaxWholeDims) return Decline::kLayout;
  }
  return kOk;
}

Pending find_changes_with_aten(const std::vector<Tracked>& all, int64_t capacity) {
  const auto bytes_by_element = [](const Tensor& t) {
    const Tensor flat = stored_bits(t).clone(at::MemoryFormat::Contiguous).view({-1, 1});
    return flat.view(at::kByte);
  };
  std::vector<Tensor> results, delivered, flags_left;
  for (const Tracked& one : all) {
    const Tensor differs = bytes_by_element(one.current).ne(bytes_by_element(one.base)).any(1);
    const Tensor unread = one.unread.flags.defined() ? one.unread.unpacked() : Tensor();
    if (unread.defined()) differs.logical_or_(unread.narrow(0, 0, differs.numel()));
    const Tensor changed = at::nonzero(differs).select(1, 0);
    const Tensor indices = changed.slice(0, 0, capacity), ranks = at::zeros({2}, at::kLong);
    const Tensor values = stored_bits(one.current).take(indices);
    ranks[1].fill_(changed.size(0));
    results.insert(results.end(),
                   {indices.cpu(), values.cpu().view(one.base.scalar_type()), ranks, one.shape()});
    if (changed.size(0) > capacity) differs.slice(0, changed[capacity].item<int64_t>()).zero_();
    delivered.push_back(differs.view(one.base.sizes()));
    if (unread.defined()) unread.narrow(0, 0, differs.numel()).masked_fill_(differs, false);
    flags_left.push_back(unread.defined() ? Unread::packed(unread) : Tensor());
    capacity -= indices.size(0);
  }
  // This comes last, because an error before it must leave the bases as they were. `put_` would do
  // it by index, but deterministic mode refuses that.
  for (size_t i = 0; i < all.size(); ++i) {
    Tensor target = stored_bits(all[i].base);
    at::where_out(target, delivered[i], stored_bits(all[i].current), target);
    if (flags_left[i].defined()) all[i].unread.flags.copy_(flags_left[i]);
  }
  return {nullptr, std::move(results)};
}

Pending queue_changes(const std::vector<Tracked>& all, int64_t capacity) {
  const Tensor indices = pinned_empty({capacity}, at::kLong);
  const Tensor ranks = pinned_empty(all.size() + 1, at::kLong);
  *ranks.mutable_data_ptr<int64_t>() = 0;
  std::map<at::ScalarType, Tensor> values;
  std::vector<Tensor> results;
  for (size_t i = 0; i < all.size(); ++i) {
    const at::ScalarType dtype = all[i].base.scalar_type();
    if (values.count(dtype) == 0) values[dtype] = pinned_empty({capacity}, dtype);
    results.insert(results.end(), {indices, values[dtype], ranks.narrow(0, i, 2), all[i].shape()});
  }

  Launch launch(all.front().base.device());
  std::vector<kernels::Changes> list(all.size());
  size_t scratch_bytes = 0;
  for (size_t i = 0; i < all.size(); ++i) {
    kernels::Changes& changes = list[i];
    changes.base = launch.write(all[i].base);
    changes.current = launch.read(all[i].current);
    changes.layout = all[i].layout();
    changes.width = width_of(all[i].base);
    const Tensor& flags = all[i].unread.flags;
    if (flags.defined()) changes.unread = launch.write_as<uint32_t>(flags);
    changes.capacity = capacity;
    changes.indices = launch.write_as<int64_t>(indices);
    changes.values = launch.write(values[all[i].base.scalar_type()]);
    changes.total = launch.write_as<int64_t>(ranks) + i + 1;
    scratch_bytes += changes.scratch_bytes();
  }
  runtime::check(kernels::find_changes(list, launch.scratch(scratch_bytes), launch.stream()));
  return {launch.record(), std::move(results)};
}

}  // namespace

Pending find_changes(TensorPtrs currents, TensorPtrs bases, int64_t capacity, bool is_list,
                     Receipt& receipt) {
  if (currents.size() != bases.size()) {
    invalid("`bases` must have as many tensors as `currents`, ", currents.size(), ", but has ",
            bases.size());
  }
  std::vector<Tracked> all;
  int64_t elements = 0;
  for (size_t i = 0; i < bases.size(); ++i) {
    const std::string name = is_list ? element_name("currents", i) : "current";
    const std::string base_name = is_list ? element_name("bases", i) : "base";
    all.push_back(checked(*currents[i], name.c_str(), *bases[i], base_name.c_str()));
    require_same_device(*bases[i], base_name.c_str(), *bases[0], "bases[0]");
    elements += bases[i]->numel();
  }
  if (is_list) require_all_apart(bases, "bases", currents, "currents");
  capacity = std::min(capacity, elements);
  require_capacity(capacity, sizeof(int64_t));
  runtime::refuse_in_capture("touches host memory");
  if (all.empty()) return {};

  forget_dropped_bases();
  for (Tracked& one : all) one.unread = unread_of(one.base);
  Pending pending = counted(covers_changes(all)) ? queue_changes(all, capacity)
                                                 : find_changes_with_aten(all, capacity);
  for (size_t i = 0; i < all.size(); ++i) {
    bump_version(all[i].base);
    const Tensor* found = &pending.tensors[4 * i];
    receipt.add(all[i].base, {pending.event, found[0], found[2]}, all[i].unread.edition);
  }
  return pending;
}

}  // namespace tchk
