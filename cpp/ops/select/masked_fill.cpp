#include "cpp/ops/select/masked_fill.h"

#include "cpp/core/elements.h"
#include "cpp/core/output.h"
#include "cpp/core/reach.h"
#include "cpp/ops/select/engine.h"

namespace tchk {
namespace {

Outcome<> covers_masked_fill(const Tensor& t, const Tensor& mask) {
  TCHK_TRY(share_gpu({&t, &mask}));
  return ok_if(mask.scalar_type() == at::kBool && is_ordinary(t.scalar_type()), Decline::kDtype);
}

// Reading a tensor waits, and aten would wait again after a decline. So this is the last check.
std::optional<kernels::Pattern> read_value(const Tensor& value, at::ScalarType dtype) {
  return value.dim() == 0 ? pattern_of(value.item(), dtype) : std::nullopt;
}

std::optional<kernels::Pattern> read_value(const at::Scalar& value, at::ScalarType dtype) {
  return pattern_of(value, dtype);
}

template <class Value>
Outcome<Tensor> fill_a_copy(const Tensor& t, const Tensor& mask, const Value& value) {
  TCHK_TRY(covers_masked_fill(t, mask));
  const auto shape = broadcast_shape(t.sizes(), mask.sizes());
  if (!shape) return Decline::kShape;
  const auto pattern = read_value(value, t.scalar_type());
  if (!pattern) return Decline::kArgument;
  Launch launch(t.device());
  Tensor out = launch.empty(*shape, t.scalar_type());
  launch_select(launch, out, mask, *pattern, t);
  return out;
}

template <class Value>
Outcome<Tensor> fill_in_place(const Tensor& t, const Tensor& mask, const Value& value) {
  TCHK_TRY(covers_masked_fill(t, mask));
  TCHK_TRY(covers_update(t, {&mask}));
  const auto pattern = read_value(value, t.scalar_type());
  if (!pattern) return Decline::kArgument;
  Launch launch(t.device());
  launch_update(launch, t, mask, *pattern);
  return t;
}

}  // namespace

Outcome<Tensor> try_masked_fill(const Tensor& t, const Tensor& mask, const at::Scalar& value) {
  return fill_a_copy(t, mask, value);
}

Outcome<Tensor> try_masked_fill_(const Tensor& t, const Tensor& mask, const at::Scalar& value) {
  return fill_in_place(t, mask, value);
}

Outcome<Tensor> try_masked_fill(const Tensor& t, const Tensor& mask, const Tensor& value) {
  return fill_a_copy(t, mask, value);
}

Outcome<Tensor> try_masked_fill_(const Tensor& t, const Tensor& mask, const Tensor& value) {
  return fill_in_place(t, mask, value);
}

}  // namespace tchk
