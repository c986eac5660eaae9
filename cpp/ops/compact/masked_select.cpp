#include "cpp/ops/compact/masked_select.h"

#include <ATen/native/Resize.h>
#include <c10/util/accumulate.h>

#include <deque>

#include "cpp/core/elements.h"
#include "cpp/core/output.h"
#include "cpp/core/reach.h"
#include "cpp/core/views.h"
#include "cpp/ops/compact/engine.h"
#include "cpp/runtime/stream.h"
#include "cpp/runtime/waits.h"

namespace tchk {
namespace {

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
    std::vector<kernels::MaskedSelect> selects;
    std::vector<Tensor> copies(sources.size());
    for (size_t i = 0; i < sources.size(); ++i) {
      Tensor& out = *outputs[i];
      if (out.defined()) {
        at::native::resize_output(out, {rows.capacity});
      } else {
        out = launch.empty({rows.capacity}, sources[i]->scalar_type());
      }
      selects.push_back({sequence_of(launch, *sources[i], shape, copies[i]), launch.write(out)});
    }
    runtime::check(kernels::emit_masked_selects(compactor.compaction(), selects.data(),
                                                static_cast<int>(selects.size()), rows,
                                                launch.stream()));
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

SelectGroup group_of_one(const Tensor& t, const Tensor& mask, Tensor& out) {
  SelectGroup group;
  group.shape = *broadcast_shape(t.sizes(), mask.sizes());
  group.add(t, out);
  return group;
}

}  // namespace

Outcome<> covers_masked_select(const Tensor& t, const Tensor& mask) {
  TCHK_TRY(share_gpu({&t, &mask}));
  if (mask.scalar_type() != at::kBool || !is_bool_or_numeric(t.scalar_type()))
    return Decline::kDtype;
  return ok_if(broadcast_shape(t.sizes(), mask.sizes()).has_value(), Decline::kShape);
}

Outcome<> covers_selection_out(const Tensor& t, const Tensor& mask, const Tensor& out) {
  if (!out.defined()) return kOk;
  TCHK_TRY(share_gpu({&t, &out}));
  if (out.scalar_type() != t.scalar_type()) return Decline::kDtype;
  if (!out.is_contiguous()) return Decline::kLayout;
  return ok_if(is_apart_at_any_size(out, t) && is_apart_at_any_size(out, mask), Decline::kOverlap);
}

Outcome<Tensor> try_masked_select(const Tensor& t, const Tensor& mask) {
  return try_masked_select_out(t, mask, {});
}

Outcome<Tensor> try_masked_select_out(const Tensor& t, const Tensor& mask, const Tensor& out) {
  TCHK_TRY(covers_masked_select(t, mask));
  TCHK_TRY(covers_selection_out(t, mask, out));
  Tensor selection = out;
  select_groups(group_of_one(t, mask, selection), mask);
  return selection;
}

Outcome<Padded> try_masked_select_padded(const Tensor& t, const Tensor& mask, int64_t capacity) {
  TCHK_TRY(covers_masked_select(t, mask));
  Launch launch(t.device());
  Padded padded = {{}, launch.empty({}, at::kLong)};
  const SelectGroup group = group_of_one(t, mask, padded.values);
  const auto form = Compactor::form_for(capacity, width_of(t), Compactor::Form::kMayBeSingleLaunch);
  const Compactor compactor(launch, mask, group.shape, form,
                            launch.write_as<int64_t>(padded.count));
  group.emit(launch, compactor, {capacity, /*padded=*/true});
  return padded;
}

void select_from_each(TensorPtrs ts, const Tensor& mask, std::vector<Tensor>& results) {
  std::vector<SelectGroup> groups;
  for (size_t i = 0; i < ts.size(); ++i) {
    if (results[i].defined()) continue;
    const at::DimVector shape = *broadcast_shape(ts[i]->sizes(), mask.sizes());
    auto group = std::find_if(groups.begin(), groups.end(),
                              [&](const SelectGroup& known) { return known.shape == shape; });
    if (group == groups.end()) group = groups.emplace(group);
    group->shape = shape;
    group->add(*ts[i], results[i]);
  }
  if (!groups.empty()) select_groups(groups, mask);
}

}  // namespace tchk
