#include "cpp/ops/select/fill.h"

#include <ATen/ops/empty.h>

#include "cpp/core/elements.h"
#include "cpp/core/launch.h"
#include "cpp/core/reach.h"
#include "cpp/core/views.h"
#include "cpp/runtime/stream.h"
#include "cuda/map/map.h"

namespace tchk {
namespace {

// `make_target` is called only if the kernel can fill its result.
template <class MakeTarget>
Outcome<Tensor> run_fill(at::ScalarType dtype, const at::Scalar& value,
                         const MakeTarget& make_target) {
  if (!is_bool_or_numeric(dtype)) return Decline::kDtype;
  const auto pattern = pattern_of(value, dtype);
  if (!pattern) return Decline::kArgument;
  Tensor t = make_target();
  Launch launch(t.device());
  runtime::check(
      kernels::fill(launch.write(t), layout_of(t), width_of(t), *pattern, launch.stream()));
  return t;
}

}  // namespace

Outcome<Tensor> try_zero_(const Tensor& t) { return try_fill_(t, 0); }

Outcome<Tensor> try_fill_(const Tensor& t, const at::Scalar& value) {
  TCHK_TRY(share_gpu({&t}));
  return run_fill(t.scalar_type(), value, [&] { return t; });
}

Outcome<Tensor> try_fill_(const Tensor& t, const Tensor& value) {
  if (value.dim() != 0) return Decline::kShape;
  if (value.is_cpu()) return try_fill_(t, value.item());
  TCHK_TRY(share_gpu({&t, &value}));
  if (value.scalar_type() != t.scalar_type() || !is_bool_or_numeric(t.scalar_type())) {
    return Decline::kDtype;
  }
  if (may_overlap_itself(t) || may_overlap(t, value)) return Decline::kOverlap;
  Launch launch(t.device());
  // First, because a write can move a storage that `value` shares.
  void* target = launch.write(t);
  runtime::check(kernels::copy(target, launch.read(value), layout_of(t.sizes(), {&t, &value}),
                               width_of(t), launch.stream()));
  return t;
}

Outcome<Tensor> try_full(at::IntArrayRef sizes, const at::Scalar& value,
                         const at::TensorOptions& options) {
  TCHK_TRY(covers_device(options.device()));
  return run_fill(options.dtype().toScalarType(), value, [&] { return at::empty(sizes, options); });
}

}  // namespace tchk
