#include "cpp/masked_select.h"

#include <ATen/native/Resize.h>
#include <ATen/ops/masked_select.h>
#include <ATen/ops/zeros.h>
#include <c10/util/accumulate.h>

#include <deque>

#include "cpp/checks.h"
#include "cpp/compact.h"
#include "cpp/elements.h"
#include "cpp/padded.h"
#include "cpp/views.h"

namespace tchk {
namespace {

bool covers_select(const Tensor& t, const Tensor& mask) {
  return mask.scalar_type() == at::kBool && is_plain(t.scalar_type()) && share_gpu({&t, &mask}) &&
         broadcast_shape(t.sizes(), mask.sizes());
}

// Tensors that broadcast with the mask to one shape, and so share a scan of it.
struct SelectGroup {
  at::DimVector shape;
  c10::SmallVector<const Tensor*, 4> sources;
  c10::SmallVector<Tensor*, 4> outputs;
  int64_t row_bytes = 0;

  int64_t numel() const { return c10::multiply_integers(shape); }

  void add(const Tensor& source, Tensor& output) {
    sources.push_back(&source);
    outputs.push_back(&output);
    row_bytes += width_of(source);
  }

  // Gives each output `rows.capacity` elements, and fills them.
  void emit(Launch& launch, const Compactor& compactor, kernels::OutputRows rows) const {
    std::vector<kernels::Gather> gathers;
    std::vector<Tensor> copies(sources.size());
    for (size_t i = 0; i < sources.size(); ++i) {
      Tensor& out = *outputs[i];
      if (out.defined()) {
        at::native::resize_output(out, {rows.capacity});
      } else {
        out = launch.empty({rows.capacity}, sources[i]->scalar_type());
      }
      gathers.push_back({sequence_of(launch, *sources[i], shape, copies[i]), launch.write(out)});
    }
    runtime::check(kernels::emit_gathers(compactor.compaction(), gathers.data(),
                                         static_cast<int>(gathers.size()), rows, launch.stream()));
  }
};

// Counts for every group before it waits for any, so that the GPU is waited for once.
void select_groups(c10::ArrayRef<SelectGroup> groups, const Tensor& mask) {
  runtime::announce_wait();
  Launch launch(mask.device());
  std::vector<HostCount> totals;
  std::deque<Compactor> compactors;
  for (const SelectGroup& group : groups) {
    const auto form =
        Compactor::form_for(group.numel(), group.row_bytes, Compactor::Form::kCountedAhead);
    compactors.emplace_back(launch, mask, group.shape, form,
                            totals.emplace_back(launch).device_address());
  }
  for (size_t i = 0; i < groups.size(); ++i) {
    groups[i].emit(launch, compactors[i], {totals[i].await()});
  }
  launch.forget_host_memory();
}

void check_select(const Tensor& t, const char* name, const Tensor& mask) {
  require_strided(t, name);
  require_mask(mask, "mask");
  require_same_device(mask, "mask", t, name);
  require_broadcast(t, name, mask.sizes(), "`mask`");
}

Tensor select_with_aten(const Tensor& t, const Tensor& mask) {
  expect_aten_to_wait(t);
  return at::masked_select(t, mask);
}

}  // namespace

bool can_receive(const Tensor& out, const Tensor& t, const Tensor& mask) {
  return out.scalar_type() == t.scalar_type() && out.is_contiguous() && share_gpu({&t, &out}) &&
         is_apart_at_any_size(out, t) && is_apart_at_any_size(out, mask);
}

bool try_masked_select(const Tensor& t, const Tensor& mask, Tensor& out) {
  if (!covers_select(t, mask) || (out.defined() && !can_receive(out, t, mask))) return false;
  SelectGroup group;
  group.shape = *broadcast_shape(t.sizes(), mask.sizes());
  group.add(t, out);
  select_groups(group, mask);
  return true;
}

BoxedTensor masked_select(const Tensor& t, const Tensor& mask) {
  const OpScope op("masked_select", {&t, &mask});
  check_select(t, "t", mask);
  Tensor out;
  const bool ran = tally(can_skip_dispatcher({&t, &mask}) && try_masked_select(t, mask, out));
  return boxed(ran ? std::move(out) : select_with_aten(t, mask));
}

BoxedTensors masked_select_all(TensorsArg ts_arg, const Tensor& mask) {
  const auto ts = to_pointers(ts_arg);
  const OpScope op("masked_select_all", ts);
  keep_for_current_stream(mask);
  require_mask(mask, "mask");
  for (const Tensor* t : ts) check_select(*t, "ts", mask);

  std::vector<Tensor> results(ts.size());
  std::vector<SelectGroup> groups;
  bool all_covered = true;
  for (size_t i = 0; i < ts.size(); ++i) {
    if (!can_skip_dispatcher({ts[i], &mask}) || !covers_select(*ts[i], mask)) {
      results[i] = select_with_aten(*ts[i], mask);
      all_covered = false;
      continue;
    }
    const at::DimVector shape = *broadcast_shape(ts[i]->sizes(), mask.sizes());
    auto group = std::find_if(groups.begin(), groups.end(),
                              [&](const SelectGroup& known) { return known.shape == shape; });
    if (group == groups.end()) group = groups.emplace(group);
    group->shape = shape;
    group->add(*ts[i], results[i]);
  }
  if (!groups.empty()) select_groups(groups, mask);
  tally(all_covered);
  return boxed(std::move(results));
}

BoxedTensors masked_select_padded(const Tensor& t, const Tensor& mask, int64_t capacity) {
  const OpScope op("masked_select_padded", {&t, &mask});
  check_select(t, "t", mask);
  require_data(t, "t");
  require_data(mask, "mask");
  require_no_grad(t, "t");
  require_capacity(capacity, width_of(t));
  const Tensor source = t.resolve_conj().resolve_neg();
  if (!tally(covers_select(source, mask))) {
    const Tensor rows = select_with_aten(stored_bits(source), mask).view(t.scalar_type());
    return pad_rows(rows, at::zeros({capacity}, t.options()));
  }

  Launch launch(t.device());
  Tensor values, count = launch.empty({}, at::kLong);
  SelectGroup group;
  group.shape = *broadcast_shape(t.sizes(), mask.sizes());
  group.add(source, values);
  const auto form = Compactor::form_for(capacity, width_of(t), Compactor::Form::kMayBeSingleLaunch);
  const Compactor compactor(launch, mask, group.shape, form, launch.write_as<int64_t>(count));
  group.emit(launch, compactor, {capacity, /*padded=*/true});
  return boxed({std::move(values), std::move(count)});
}

}  // namespace tchk
