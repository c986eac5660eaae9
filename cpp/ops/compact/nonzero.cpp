#include "cpp/ops/compact/nonzero.h"

#include "cpp/core/elements.h"
#include "cpp/core/host_operands.h"
#include "cpp/core/reach.h"
#include "cpp/core/views.h"
#include "cpp/ops/compact/counts.h"
#include "cpp/ops/compact/engine.h"
#include "cpp/runtime/stream.h"
#include "cpp/runtime/waits.h"

namespace tchk {
namespace {

constexpr int64_t kIndexBytes = sizeof(int64_t);

Outcome<> covers_coordinates(const Tensor& t) {
  TCHK_TRY(share_gpu({&t}));
  return ok_if(t.dim() <= kernels::Coordinates::kMaxDims, Decline::kShape);
}

Outcome<> covers_nonzero(const Tensor& t, const Tensor& out) {
  TCHK_TRY(covers_coordinates(t));
  if (!is_ordinary(t.scalar_type())) return Decline::kDtype;
  if (!out.defined()) return kOk;
  TCHK_TRY(share_gpu({&t, &out}));
  if (out.scalar_type() != at::kLong) return Decline::kDtype;
  return ok_if(is_apart_at_any_size(out, t), Decline::kOverlap);
}

Tensor empty_columns(const Launch& launch, int64_t rows, int64_t ndim) {
  return launch.empty({rows, ndim}, column_strides(rows), at::kLong);
}

// Fills `out`, or a new tensor if that is undefined, with coordinates in `sizes`. Like aten, it
// keeps the strides of an `out` that has the right shape, and otherwise lays it out anew.
Tensor emit_into(Launch& launch, const Compactor& compactor, at::IntArrayRef sizes,
                 kernels::OutputRows rows, int64_t padding, Tensor out) {
  const auto ndim = static_cast<int64_t>(sizes.size());
  if (!out.defined()) {
    out = empty_columns(launch, rows.capacity, ndim);
  } else if (!out.sizes().equals({rows.capacity, ndim})) {
    out.resize_({ndim, rows.capacity}).t_();
  }
  const bool is_column_major =
      layout_of(out).ordered_by(0).is_consecutive(0) && (out.size(0) <= 1 || out.stride(0) == 1);
  const Tensor columns =
      out.numel() == 0 || is_column_major ? out : empty_columns(launch, rows.capacity, ndim);
  const kernels::Coordinates coordinates = {launch.write_as<int64_t>(columns), sizes.data(),
                                            static_cast<int>(ndim), rows, padding};
  runtime::check(kernels::emit_coordinates(compactor.compaction(), coordinates, launch.stream()));
  if (!columns.is_same(out)) out.copy_(columns);
  return out;
}

// `sizes` is any shape with as many elements as `t`.
Tensor find_coordinates(const Tensor& t, at::IntArrayRef sizes, const Tensor& out) {
  runtime::announce_wait();
  const auto ndim = static_cast<int64_t>(sizes.size());
  Launch launch(t.device());
  const HostCount total(launch);
  const auto form =
      Compactor::form_for(t.numel(), ndim * kIndexBytes, Compactor::Form::kCountedAhead);
  const Compactor compactor(launch, t, t.sizes(), form, total.device_address());
  const int64_t count = total.await();
  launch.forget_host_memory();
  // aten lays out even a column-major `out` anew, which shows in dimensions of length 0 or 1. Its
  // way of doing so would transpose a larger square.
  const bool is_square = count == ndim && count > 1;
  if (out.defined() && out.sizes().equals({count, ndim}) && out.t().is_contiguous() && !is_square) {
    out.resize_({ndim, count}).t_();
  }
  return emit_into(launch, compactor, sizes, {count}, 0, out);
}

// `count` may be null.
Tensor find_padded(Launch& launch, const Tensor& t, int64_t capacity, int64_t padding,
                   const Tensor& out, int64_t* count) {
  const auto form =
      Compactor::form_for(capacity, t.dim() * kIndexBytes, Compactor::Form::kMayBeSingleLaunch);
  const Compactor compactor(launch, t, t.sizes(), form, count);
  return emit_into(launch, compactor, t.sizes(), {capacity, /*padded=*/true}, padding, out);
}

}  // namespace

Outcome<Tensor> try_nonzero(const Tensor& t) { return try_nonzero_out(t, {}); }

Outcome<Tensor> try_nonzero_out(const Tensor& t, const Tensor& out) {
  TCHK_TRY(covers_nonzero(t, out));
  return find_coordinates(t, t.sizes(), out);
}

Outcome<Tensor> try_nonzero_static(const Tensor& t, compat::StaticSize size, int64_t padding) {
  return try_nonzero_static_out(t, std::move(size), padding, {});
}

Outcome<Tensor> try_nonzero_static_out(const Tensor& t, compat::StaticSize size, int64_t padding,
                                       const Tensor& out) {
  TCHK_TRY(covers_nonzero(t, out));
  const int64_t capacity = c10::SymInt(size).expect_int();
  if (capacity < 0) return Decline::kArgument;
  // aten's own treatment of an `out` of the wrong shape is not the same as for `nonzero`.
  if (out.defined() && !out.sizes().equals({capacity, t.dim()})) return Decline::kShape;
  Launch launch(t.device());
  if (capacity == 0) return out.defined() ? out : empty_columns(launch, 0, t.dim());
  return find_padded(launch, t, capacity, padding, out, /*count=*/nullptr);
}

Outcome<Padded> try_nonzero_padded(const Tensor& t, int64_t capacity, int64_t padding) {
  TCHK_TRY(covers_coordinates(t));
  Launch launch(t.device());
  const Tensor count = launch.empty({}, at::kLong);
  return Padded{find_padded(launch, t, capacity, padding, {}, launch.write_as<int64_t>(count)),
                count};
}

Outcome<Tensor> try_count_nonzero(const Tensor& t, at::IntArrayRef dims) {
  TCHK_TRY(share_gpu({&t}));
  if (!dims.empty()) return try_count_along(t, dims);
  if (!is_bool_or_numeric(t.scalar_type())) return Decline::kDtype;
  if (t.numel() > kernels::kMaxCounted) return Decline::kShape;
  Launch launch(t.device());
  return count_on_device(launch, t);
}

Tensor true_positions(const Tensor& mask) { return find_coordinates(mask, {mask.numel()}, {}); }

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

}  // namespace tchk
