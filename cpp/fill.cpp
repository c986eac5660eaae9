#include "cpp/fill.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/full.h>
#include <ATen/ops/zeros.h>

#include "cpp/checks.h"
#include "cpp/elements.h"
#include "cpp/launch.h"
#include "cpp/views.h"
#include "cuda/fill.h"

namespace tchk {
namespace {

// A new tensor that our kernel has filled, or an undefined one.
Tensor try_full(at::IntArrayRef sizes, const at::Scalar& value, const at::TensorOptions& options) {
  if (!can_skip_dispatcher({}) || !runtime::has_kernels(options.device()) ||
      !pattern_of(value, options.dtype().toScalarType())) {
    return {};
  }
  const Tensor t = at::empty(sizes, options);
  return try_fill_(t, value) ? t : Tensor();
}

template <class AtenOp>
void fill_in_place(const Tensor& t, const at::Scalar& value, const AtenOp& aten_op) {
  require_strided(t, "t");
  require_writable(t, "t");
  if (tally(can_skip_dispatcher({&t}) && try_fill_(t, value))) return bump_version(t);
  naming_scalar(value, "value", t.scalar_type(), aten_op);
}

}  // namespace

bool try_fill_(const Tensor& t, const at::Scalar& value) {
  if (!share_gpu({&t})) return false;
  const auto pattern = pattern_of(value, t.scalar_type());
  if (!pattern) return false;
  Launch launch(t.device());
  runtime::check(
      kernels::fill(launch.write(t), layout_of(t), width_of(t), *pattern, launch.stream()));
  return true;
}

BoxedTensor zeros(SizeArg size, OptionsArg options_arg) {
  const OpScope op("zeros", {});
  const at::TensorOptions options = to_options(options_arg);
  const at::IntArrayRef sizes = to_sizes(size, options.dtype().toScalarType());
  Tensor t = try_full(sizes, 0, options);
  if (tally(t.defined())) return boxed(std::move(t));
  // As with tch's own factories, a new tensor starts at version 0.
  const at::AutoDispatchBelowADInplaceOrView unversioned;
  return boxed(at::zeros(sizes, options));
}

BoxedTensor full(SizeArg size, ScalarArg value_arg, OptionsArg options_arg) {
  const OpScope op("full", {});
  const at::Scalar value = to_scalar(value_arg);
  const at::TensorOptions options = to_options(options_arg);
  const at::ScalarType dtype = options.dtype().toScalarType();
  const at::IntArrayRef sizes = to_sizes(size, dtype);
  Tensor t = try_full(sizes, value, options);
  if (tally(t.defined())) return boxed(std::move(t));
  const at::AutoDispatchBelowADInplaceOrView unversioned;
  return boxed(
      naming_scalar(value, "value", dtype, [&] { return at::full(sizes, value, options); }));
}

void zero_(const Tensor& t) {
  const OpScope op("zero_", {&t});
  fill_in_place(t, 0, [&] { t.zero_(); });
}

void fill_(const Tensor& t, ScalarArg value_arg) {
  const OpScope op("fill_", {&t});
  const at::Scalar value = to_scalar(value_arg);
  fill_in_place(t, value, [&] { t.fill_(value); });
}

}  // namespace tchk
