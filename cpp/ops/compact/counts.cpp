#include "cpp/ops/compact/counts.h"

#include <bitset>

#include "cpp/core/elements.h"
#include "cpp/core/launch.h"
#include "cpp/core/reach.h"
#include "cpp/core/views.h"
#include "cpp/runtime/stream.h"
#include "cuda/compact/running_count.h"
#include "cuda/compact/tally.h"
#include "cuda/core/gpu.h"

namespace tchk {
namespace {

using kernels::Total;

// Up to this, a float holds every integer, so a sum is exact in any order.
constexpr int64_t kMaxExactInFloat = 1 << 24;

Outcome<> covers_flags(const Tensor& t) {
  TCHK_TRY(share_gpu({&t}));
  return ok_if(t.numel() > 0 && t.dim() > 0 && t.dim() <= kernels::kMaxWholeDims, Decline::kShape);
}

// Counts over `dims`, or over all if there are none. The result is contiguous, as aten's is.
Outcome<Tensor> try_tally(const Tensor& t, at::IntArrayRef dims, bool keeps_dims, Total total,
                          at::ScalarType dtype) {
  TCHK_TRY(covers_flags(t));
  std::bitset<kernels::kMaxWholeDims> is_counted(dims.empty() ? ~0u : 0);
  for (int64_t d : dims) {
    if (!wrap_dim(d, t.dim()) || is_counted[d]) return Decline::kArgument;
    is_counted[d] = true;
  }
  kernels::Tally tally;
  at::DimVector shape;
  for (int64_t d = t.dim() - 1; d >= 0; --d) {
    if (is_counted[d]) {
      tally.counted.push(t.size(d), {t.stride(d)});
    } else {
      tally.kept.push(t.size(d), {tally.kept.numel(), t.stride(d)});
    }
    if (!is_counted[d] || keeps_dims) shape.insert(shape.begin(), is_counted[d] ? 1 : t.size(d));
  }
  if (total == Total::kF32 && tally.counted.numel() > kMaxExactInFloat) return Decline::kDtype;
  tally.total = total;

  Launch launch(t.device());
  tally.flags = static_cast<const uint8_t*>(launch.read(t));
  const kernels::TallyPlan plan(tally, kernels::current_gpu());
  if (!plan.fits(tally)) return Decline::kLayout;
  // Flags with gaps take narrow loads. For `any` and `all`, aten has no temporary to make up for
  // that.
  if (total >= Total::kAny && plan.stride > 1) return Decline::kSlower;
  Tensor out = launch.empty(shape, dtype);
  tally.totals = launch.write(out);
  runtime::check(kernels::count_flags(tally, plan, launch.stream()));
  return out;
}

}  // namespace

Outcome<Tensor> try_sum(const Tensor& t, at::OptionalIntArrayRef dims, bool keeps_dims,
                        std::optional<at::ScalarType> dtype) {
  const auto sum_as = [&](Total total) {
    return try_tally(t, dims.value_or(at::IntArrayRef()), keeps_dims, total,
                     dtype.value_or(at::kLong));
  };
  switch (dtype.value_or(at::kLong)) {
    case at::kLong:
      return sum_as(Total::kI64);
    case at::kInt:
      return sum_as(Total::kI32);
    case at::kFloat:
      return sum_as(Total::kF32);
    default:
      return Decline::kDtype;
  }
}

Outcome<Tensor> try_count_along(const Tensor& t, at::IntArrayRef dims) {
  if (width_of(t) != 1 || !is_ordinary(t.scalar_type())) return Decline::kDtype;
  return try_tally(t, dims, /*keeps_dims=*/false, Total::kI64, at::kLong);
}

Outcome<Tensor> try_test(Test test, const Tensor& t, at::OptionalIntArrayRef dims,
                         bool keeps_dims) {
  // aten's result has the same dtype for these two.
  if (t.scalar_type() != at::kBool && t.scalar_type() != at::kByte) return Decline::kDtype;
  // Here an empty list means no dimension, and not all of them.
  if (dims.has_value() && dims->empty()) return Decline::kArgument;
  return try_tally(t, dims.value_or(at::IntArrayRef()), keeps_dims,
                   test == Test::kAny ? Total::kAny : Total::kAll, t.scalar_type());
}

Outcome<Tensor> try_cumsum(const Tensor& t, int64_t dim, std::optional<at::ScalarType> dtype) {
  using kernels::RunningCount;
  if (dtype && dtype != at::kLong && dtype != at::kInt) return Decline::kDtype;
  TCHK_TRY(covers_flags(t));
  if (!wrap_dim(dim, t.dim())) return Decline::kArgument;
  if (t.size(dim) > RunningCount::kMaxRow || t.numel() / t.size(dim) > RunningCount::kMaxRows) {
    return Decline::kShape;
  }
  if (*std::max_element(t.strides().begin(), t.strides().end()) > RunningCount::kMaxStride) {
    return Decline::kLayout;
  }

  Launch launch(t.device());
  Tensor out = launch.empty(t.sizes(), dtype.value_or(at::kLong));
  at::DimVector rows(t.sizes());
  rows[dim] = 1;
  const RunningCount count = {static_cast<const uint8_t*>(launch.read(t)),
                              launch.write(out),
                              width_of(out),
                              layout_of(rows, {&out, &t}),
                              {t.size(dim), {out.stride(dim), t.stride(dim)}}};
  runtime::check(kernels::count_running(count, launch.stream()));
  return out;
}

}  // namespace tchk
