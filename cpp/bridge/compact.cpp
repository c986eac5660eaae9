// The compact family's functions in Rust.
#include <ATen/ops/count_nonzero.h>
#include <ATen/ops/empty_strided.h>
#include <ATen/ops/masked_select.h>
#include <ATen/ops/nonzero.h>
#include <ATen/ops/zeros.h>
#include <c10/core/GradMode.h>

#include "cpp/bridge/casts.h"
#include "cpp/bridge/entry.h"
#include "cpp/core/checks.h"
#include "cpp/core/dispatcher.h"
#include "cpp/core/elements.h"
#include "cpp/core/launch.h"
#include "cpp/core/views.h"
#include "cpp/ops/compact/masked_scatter.h"
#include "cpp/ops/compact/masked_select.h"
#include "cpp/ops/compact/nonzero.h"
#include "cpp/runtime/waits.h"

namespace tchk::bridge {
namespace {

BoxedTensors boxed_padded(Padded padded) {
  return boxed({std::move(padded.values), std::move(padded.count)});
}

void check_select(const Tensor& t, const char* name, const Tensor& mask) {
  require_strided(t, name);
  require_mask(mask, "mask");
  require_same_device(mask, "mask", t, name);
  require_broadcast(t, name, mask.sizes(), "`mask`");
}

Tensor select_with_aten(const Tensor& t, const Tensor& mask) {
  runtime::expect_aten_to_wait(t);
  return at::masked_select(t, mask);
}

Tensor nonzero_with_aten(const Tensor& t) {
  runtime::expect_aten_to_wait(t);
  return at::nonzero(t);
}

// aten would write part of the target first, or assert on the device.
void check_source_length(const Tensor& t, const Tensor& mask, const Tensor& source) {
  if (source.numel() >= t.numel()) return;
  runtime::expect_aten_to_wait(t);
  const Nesting nested(true);
  require_long_enough(source, mask.count_nonzero().item<int64_t>() * (t.numel() / mask.numel()));
}

}  // namespace

// No gradient flows through these three, so an input that requires one needs no fall-back.

BoxedTensor nonzero(const Tensor& t) {
  const Entry entry(TCHK_OP("nonzero"), {&t});
  require_strided(t, "t");
  const c10::AutoGradMode no_grad(false);
  return boxed(drop_in({&t}, [&] { return try_nonzero(t); }, [&] { return nonzero_with_aten(t); }));
}

BoxedTensors nonzero_padded(const Tensor& t, int64_t capacity) {
  const Entry entry(TCHK_OP("nonzero_padded"), {&t});
  require_data(t, "t");
  require_capacity(capacity, t.dim() * sizeof(int64_t));
  constexpr int64_t kPadding = -1;
  if (auto ours = counted(try_nonzero_padded(t, capacity, kPadding)))
    return boxed_padded(ours.take());
  const Tensor flags = t.detach();
  const Tensor rows = nonzero_with_aten(is_float8(t.scalar_type()) ? flags.to(at::kFloat) : flags);
  const Tensor values =
      at::empty_strided({capacity, t.dim()}, column_strides(capacity), rows.options());
  return boxed_padded(pad_rows(rows, values.fill_(kPadding)));
}

BoxedTensor count_nonzero(const Tensor& t, SizeArg dims_arg) {
  const at::IntArrayRef dims = to_ints(dims_arg);
  const Entry entry(TCHK_OP("count_nonzero"), {&t});
  require_strided(t, "t");
  const c10::AutoGradMode no_grad(false);
  return boxed(drop_in(
      {&t}, [&] { return try_count_nonzero(t, dims); },
      [&] { return at::count_nonzero(t, dims); }));
}

BoxedTensor masked_select(const Tensor& t, const Tensor& mask) {
  const Entry entry(TCHK_OP("masked_select"), {&t, &mask});
  check_select(t, "t", mask);
  return boxed(drop_in(
      {&t, &mask}, [&] { return try_masked_select(t, mask); },
      [&] { return select_with_aten(t, mask); }));
}

BoxedTensors masked_select_all(TensorsArg ts_arg, const Tensor& mask) {
  const auto ts = to_pointers(ts_arg);
  const Entry entry(TCHK_OP("masked_select_all"), ts);
  keep_for_current_stream(mask);
  require_mask(mask, "mask");
  for (const Tensor* t : ts) check_select(*t, "ts", mask);

  std::vector<Tensor> results(ts.size());
  std::optional<Decline> reason;
  for (size_t i = 0; i < ts.size(); ++i) {
    const Outcome<> direct = can_skip_dispatcher({ts[i], &mask});
    const Outcome<> covered = direct ? covers_masked_select(*ts[i], mask) : direct;
    if (covered) continue;
    reason = covered.reason();
    // One that needs the dispatcher is a call of its own, which can still reach an override.
    const Nesting nesting{static_cast<bool>(direct)};
    results[i] = select_with_aten(*ts[i], mask);
  }
  select_from_each(ts, mask, results);
  Call::count(reason);
  return boxed(std::move(results));
}

BoxedTensors masked_select_padded(const Tensor& t, const Tensor& mask, int64_t capacity) {
  const Entry entry(TCHK_OP("masked_select_padded"), {&t, &mask});
  check_select(t, "t", mask);
  require_data(t, "t");
  require_data(mask, "mask");
  require_no_grad(t, "t");
  require_capacity(capacity, width_of(t));
  const Tensor source = t.resolve_conj().resolve_neg();
  if (auto ours = counted(try_masked_select_padded(source, mask, capacity)))
    return boxed_padded(ours.take());
  const Tensor rows = select_with_aten(stored_bits(source), mask).view(t.scalar_type());
  return boxed_padded(pad_rows(rows, at::zeros({capacity}, t.options())));
}

void masked_scatter_(const Tensor& t, const Tensor& mask, const Tensor& source) {
  const Entry entry(TCHK_OP("masked_scatter_"), {&t, &mask, &source});
  require_strided(t, "t");
  require_writable(t, "t");
  require_mask(mask, "mask");
  require_strided(source, "source");
  require_same_dtype(source, "source", t, "t");
  require_same_device(mask, "mask", t, "t");
  require_same_device(source, "source", t, "t");
  require_expands_to(mask, "mask", t, "t");
  const auto ours = [&] { return try_masked_scatter_(t, mask, source, SourceRule::kThrowIfShort); };
  const auto aten = [&] {
    check_source_length(t, mask, source);
    return t.masked_scatter_(mask, source);
  };
  drop_in_place({&t, &mask, &source}, ours, aten);
}

}  // namespace tchk::bridge
