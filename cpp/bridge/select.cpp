// The select family's functions in Rust.
#include <ATen/ops/full.h>
#include <ATen/ops/result_type_native.h>
#include <ATen/ops/where.h>
#include <ATen/ops/zeros.h>

#include "cpp/bridge/casts.h"
#include "cpp/bridge/entry.h"
#include "cpp/core/checks.h"
#include "cpp/core/elements.h"
#include "cpp/ops/select/fill.h"
#include "cpp/ops/select/masked_fill.h"
#include "cpp/ops/select/where.h"

namespace tchk::bridge {
namespace {

// Runs `aten`, and if that fails over a scalar out of range, says which argument it was.
Tensor naming_scalar(const at::Scalar& value, const char* name, at::ScalarType dtype,
                     c10::function_ref<Tensor()> aten) try {
  return aten();
} catch (const std::exception&) {
  if (!is_bool_or_numeric(dtype) || pattern_of(value, dtype)) throw;
  const std::string shown =
      value.isFloatingPoint() ? c10::str(value.toDouble()) : c10::str(value.toLong());
  invalid("`", name, "` must convert to ", dtype, " without overflow, but is ", shown);
}

// aten still takes a condition of bytes, with a warning.
void require_condition(const Tensor& condition) {
  if (!condition.defined() || condition.scalar_type() != at::kByte) {
    require_mask(condition, "condition");
  }
  require_strided(condition, "condition");
}

}  // namespace

BoxedTensor zeros(SizeArg size, OptionsArg options_arg) {
  const Entry entry(TCHK_OP("zeros"), {});
  const at::TensorOptions options = to_options(options_arg);
  const at::IntArrayRef sizes = to_sizes(size, options.dtype().toScalarType());
  const auto aten = [&] {
    // As with tch's own factories, a new tensor starts at version 0.
    const at::AutoDispatchBelowADInplaceOrView unversioned;
    return at::zeros(sizes, options);
  };
  return boxed(drop_in({}, [&] { return try_full(sizes, 0, options); }, aten));
}

BoxedTensor full(SizeArg size, ScalarArg value_arg, OptionsArg options_arg) {
  const at::Scalar value = to_scalar(value_arg);
  const Entry entry(TCHK_OP("full"), {});
  const at::TensorOptions options = to_options(options_arg);
  const at::ScalarType dtype = options.dtype().toScalarType();
  const at::IntArrayRef sizes = to_sizes(size, dtype);
  const auto aten = [&] {
    const at::AutoDispatchBelowADInplaceOrView unversioned;
    return naming_scalar(value, "value", dtype, [&] { return at::full(sizes, value, options); });
  };
  return boxed(drop_in({}, [&] { return try_full(sizes, value, options); }, aten));
}

void zero_(const Tensor& t) {
  const Entry entry(TCHK_OP("zero_"), {&t});
  require_strided(t, "t");
  require_writable(t, "t");
  drop_in_place({&t}, [&] { return try_zero_(t); }, [&] { return t.zero_(); });
}

void fill_(const Tensor& t, ScalarArg value_arg) {
  const at::Scalar value = to_scalar(value_arg);
  const Entry entry(TCHK_OP("fill_"), {&t});
  require_strided(t, "t");
  require_writable(t, "t");
  const auto aten = [&] {
    return naming_scalar(value, "value", t.scalar_type(), [&] { return t.fill_(value); });
  };
  drop_in_place({&t}, [&] { return try_fill_(t, value); }, aten);
}

BoxedTensor where_self(const Tensor& t, const Tensor& condition, const Tensor& other) {
  const Entry entry(TCHK_OP("where_self"), {&t, &condition, &other});
  require_strided(t, "t");
  require_condition(condition);
  require_strided(other, "other");
  require_broadcast(other, "other", require_broadcast(condition, "condition", t.sizes(), "`t`"),
                    "`t` and `condition`");
  return boxed(drop_in(
      {&t, &condition, &other}, [&] { return try_where_by_value(condition, t, other); },
      [&] { return at::where(condition, t, other); }));
}

BoxedTensor where_scalarother(const Tensor& t, const Tensor& condition, ScalarArg other_arg) {
  const at::Scalar other = to_scalar(other_arg);
  const Entry entry(TCHK_OP("where_scalarother"), {&t, &condition});
  require_strided(t, "t");
  require_condition(condition);
  require_broadcast(condition, "condition", t.sizes(), "`t`");
  const auto aten = [&] {
    return naming_scalar(other, "other", at::native::result_type(t, other),
                         [&] { return at::where(condition, t, other); });
  };
  return boxed(
      drop_in({&t, &condition}, [&] { return try_where_scalar(condition, t, other); }, aten));
}

BoxedTensor masked_fill(const Tensor& t, const Tensor& mask, ScalarArg value_arg) {
  const at::Scalar value = to_scalar(value_arg);
  const Entry entry(TCHK_OP("masked_fill"), {&t, &mask});
  require_strided(t, "t");
  require_mask(mask, "mask");
  require_broadcast(mask, "mask", t.sizes(), "`t`");
  const auto aten = [&] {
    return naming_scalar(value, "value", t.scalar_type(),
                         [&] { return t.masked_fill(mask, value); });
  };
  return boxed(drop_in({&t, &mask}, [&] { return try_masked_fill(t, mask, value); }, aten));
}

void masked_fill_(const Tensor& t, const Tensor& mask, ScalarArg value_arg) {
  const at::Scalar value = to_scalar(value_arg);
  const Entry entry(TCHK_OP("masked_fill_"), {&t, &mask});
  require_strided(t, "t");
  require_writable(t, "t");
  require_mask(mask, "mask");
  require_expands_to(mask, "mask", t, "t");
  const auto aten = [&] {
    return naming_scalar(value, "value", t.scalar_type(),
                         [&] { return t.masked_fill_(mask, value); });
  };
  drop_in_place({&t, &mask}, [&] { return try_masked_fill_(t, mask, value); }, aten);
}

}  // namespace tchk::bridge
