#include "cpp/nonzero.h"

#include <ATen/ops/count_nonzero.h>
#include <ATen/ops/empty_strided.h>
#include <ATen/ops/nonzero.h>
#include <c10/core/GradMode.h>

#include "cpp/checks.h"
#include "cpp/compact.h"
#include "cpp/elements.h"
#include "cpp/padded.h"
#include "cpp/views.h"

namespace tchk {
namespace {

constexpr int64_t kIndexBytes = sizeof(int64_t);

bool covers_nonzero(const Tensor& t, const Tensor& out) {
  if (!share_gpu({&t}) || !is_standard(t.scalar_type())) return false;
  if (t.dim() > kernels::Coordinates::kMaxRank) return false;
  return !out.defined() ||
         (out.scalar_type() == at::kLong && share_gpu({&t, &out}) && is_apart_at_any_size(out, t));
}

// aten's `nonzero` is column-major on a GPU.
std::array<int64_t, 2> column_strides(int64_t rows) { return {1, std::max<int64_t>(rows, 1)}; }

Tensor empty_columns(const Launch& launch, int64_t rows, int64_t rank) {
  return launch.empty({rows, rank}, column_strides(rows), at::kLong);
}

// Fills `out` with coordinates in `sizes`. Like aten, it keeps the strides of an `out` that has
// the right shape, and otherwise lays it out anew.
void emit_into(Launch& launch, const Compactor& compactor, at::IntArrayRef sizes,
               kernels::OutputRows rows, int64_t padding, Tensor& out) {
  const auto rank = static_cast<int64_t>(sizes.size());
  if (!out.defined()) {
    out = empty_columns(launch, rows.capacity, rank);
  } else if (!out.sizes().equals({rows.capacity, rank})) {
    out.resize_({rank, rows.capacity}).t_();
  }
  const bool is_column_major =
      layout_of(out).ordered_by(0).is_consecutive(0) && (out.size(0) <= 1 || out.stride(0) == 1);
  const Tensor columns =
      out.numel() == 0 || is_column_major ? out : empty_columns(launch, rows.capacity, rank);
  const kernels::Coordinates coordinates = {launch.write_as<int64_t>(columns), sizes.data(),
                                            static_cast<int>(rank), rows, padding};
  runtime::check(kernels::emit_coordinates(compactor.compaction(), coordinates, launch.stream()));
  if (!columns.is_same(out)) out.copy_(columns);
}

// `sizes` is any shape with as many elements as `t`.
void find_coordinates(const Tensor& t, at::IntArrayRef sizes, Tensor& out) {
  runtime::announce_wait();
  const auto rank = static_cast<int64_t>(sizes.size());
  Launch launch(t.device());
  const HostCount total(launch);
  const auto form =
      Compactor::form_for(t.numel(), rank * kIndexBytes, Compactor::Form::kCountedAhead);
  const Compactor compactor(launch, t, t.sizes(), form, total.device_address());
  const int64_t count = total.await();
  launch.forget_host_memory();
  emit_into(launch, compactor, sizes, {count}, 0, out);
}

// `count` may be null.
void find_padded(Launch& launch, const Tensor& t, int64_t capacity, int64_t padding, Tensor& out,
                 int64_t* count) {
  const auto form =
      Compactor::form_for(capacity, t.dim() * kIndexBytes, Compactor::Form::kMayBeSingleLaunch);
  const Compactor compactor(launch, t, t.sizes(), form, count);
  emit_into(launch, compactor, t.sizes(), {capacity, /*padded=*/true}, padding, out);
}

}  // namespace

bool try_nonzero(const Tensor& t, Tensor& out) {
  if (!covers_nonzero(t, out)) return false;
  find_coordinates(t, t.sizes(), out);
  return true;
}

bool try_nonzero_static(const Tensor& t, int64_t size, int64_t padding, Tensor& out) {
  if (!covers_nonzero(t, out) || size < 0 || is_quicker_in_aten(t.numel(), t.device())) {
    return false;
  }
  // aten's own treatment of an `out` of the wrong shape is not the same as for `nonzero`.
  if (out.defined() && !out.sizes().equals({size, t.dim()})) return false;
  Launch launch(t.device());
  find_padded(launch, t, size, padding, out, /*count=*/nullptr);
  return true;
}

bool try_count_nonzero(const Tensor& t, Tensor& out) {
  if (!share_gpu({&t}) || !is_plain(t.scalar_type()) || t.numel() > kernels::kMostCounted) {
    return false;
  }
  Launch launch(t.device());
  out = count_on_device(launch, t);
  return true;
}

Tensor true_positions(const Tensor& mask) {
  Tensor positions;
  find_coordinates(mask, {mask.numel()}, positions);
  return positions;
}

Tensor few_true_positions_on_host(const Tensor& mask, int64_t most, c10::Device device) {
  Launch launch(device);
  const HostCount total(launch);
  const Compactor compactor(launch, mask, mask.sizes(), Compactor::Form::kTilesInHostMemory,
                            total.device_address());
  const int64_t count = total.await();
  Tensor positions;
  if (count <= most) {
    positions = pinned_empty({count, 1}, at::kLong);
    if (count > 0) emit_into(launch, compactor, {mask.numel()}, {count}, 0, positions);
  }
  launch.wait();
  return positions;
}

// No gradient flows through these three, so an input that requires one needs no fall-back.

BoxedTensor nonzero(const Tensor& t) {
  const OpScope op("nonzero", {&t});
  require_strided(t, "t");
  const c10::AutoGradMode no_grad(false);
  Tensor out;
  if (tally(can_skip_dispatcher({&t}) && try_nonzero(t, out))) return boxed(std::move(out));
  expect_aten_to_wait(t);
  return boxed(at::nonzero(t));
}

BoxedTensors nonzero_padded(const Tensor& t, int64_t capacity) {
  const OpScope op("nonzero_padded", {&t});
  require_data(t, "t");
  require_capacity(capacity, t.dim() * kIndexBytes);
  constexpr int64_t kPadding = -1;
  if (!tally(share_gpu({&t}) && t.dim() <= kernels::Coordinates::kMaxRank)) {
    expect_aten_to_wait(t);
    const Tensor flags = t.detach();
    const Tensor values = at::empty_strided({capacity, t.dim()}, column_strides(capacity),
                                            at::device(t.device()).dtype(at::kLong));
    return pad_rows(at::nonzero(is_standard(t.scalar_type()) ? flags : flags.to(at::kFloat)),
                    values.fill_(kPadding));
  }
  Launch launch(t.device());
  Tensor values, count = launch.empty({}, at::kLong);
  find_padded(launch, t, capacity, kPadding, values, launch.write_as<int64_t>(count));
  return boxed({std::move(values), std::move(count)});
}

BoxedTensor count_nonzero(const Tensor& t, SizeArg dims) {
  const OpScope op("count_nonzero", {&t});
  require_strided(t, "t");
  const c10::AutoGradMode no_grad(false);
  Tensor out;
  if (tally(dims.empty() && can_skip_dispatcher({&t}) && try_count_nonzero(t, out))) {
    return boxed(std::move(out));
  }
  return boxed(at::count_nonzero(t, at::IntArrayRef(dims.data(), dims.size())));
}

}  // namespace tchk
