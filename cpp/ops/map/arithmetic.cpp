#include "cpp/ops/map/arithmetic.h"

#include <ATen/ScalarOps.h>
#include <ATen/ops/result_type_native.h>
#include <c10/core/DynamicCast.h>

#include "cpp/compat.h"
#include "cpp/core/elements.h"
#include "cpp/core/output.h"
#include "cpp/core/reach.h"
#include "cpp/core/views.h"
#include "cpp/ops/map/engine.h"
#include "cpp/runtime/stream.h"

namespace tchk {
namespace {

using kernels::Formula;
using kernels::Operator;

bool compares(Binary op) { return op >= Binary::kEq; }

Operator operator_of(Binary op) {
  constexpr Operator kOperators[] = {Operator::kAdd, Operator::kAdd, Operator::kMul, Operator::kDiv,
                                     Operator::kEq,  Operator::kNe,  Operator::kLt,  Operator::kLe,
                                     Operator::kGt,  Operator::kGe};
  return kOperators[static_cast<int>(op)];
}

template <class T>
T value_as(const Tensor& scalar) {
  return c10::fetch_and_cast<T>(scalar.scalar_type(), scalar.const_data_ptr());
}

// Puts a CPU scalar into the formula, with the precision that aten gives it for this op.
Outcome<> set_constant(Formula& formula, Binary op, const Tensor& scalar, at::ScalarType common) {
  formula.constant = value_as<float>(scalar);
  if (op == Binary::kDiv) {
    formula.op = Operator::kMul;
    const bool is_integer = scalar.scalar_type() == at::kLong;
    const auto reciprocal = reciprocal_of(is_integer ? at::Scalar(value_as<int64_t>(scalar))
                                                     : value_as<double>(scalar));
    if (!reciprocal) return Decline::kArgument;
    formula.constant = *reciprocal;
  } else if (compares(op) && common == at::kHalf) {
    formula.constant = value_as<at::Half>(scalar);
  } else if (compares(op) && common == at::kBFloat16) {
    formula.constant = value_as<at::BFloat16>(scalar);
  }
  return kOk;
}

// Nothing if aten would reject it.
std::optional<float> factor_of(Binary op, const at::Scalar& alpha) {
  if (alpha.isBoolean() || alpha.isComplex() || alpha.type() == at::kUInt64) return std::nullopt;
  const auto pattern = pattern_of(op == Binary::kSub ? -alpha : alpha, at::kFloat);
  return pattern ? std::optional(c10::bit_cast<float>(pattern->words[0])) : std::nullopt;
}

// Sets the formula's dtypes and runs it. `inputs` are all that aten's op has, CPU scalars included,
// since each has a say in the strides of a new result.
Outcome<Tensor> run_formula(Formula formula, Tensor out, TensorPtrs inputs, at::ScalarType common,
                            at::ScalarType result) {
  const Tensor& a = *inputs.front();
  const Tensor* b = inputs.size() > 1 && inputs.back()->is_cuda() ? inputs.back() : nullptr;
  const auto shape = broadcast_shape(inputs);
  if (!shape || shape->size() > kMaxMapDims) return Decline::kShape;
  if (out.defined()) {
    if (out.scalar_type() != result && !is_computed(out.scalar_type())) return Decline::kDtype;
    // Resizing is left to aten, with its warnings and errors.
    if (!out.sizes().equals(*shape)) return Decline::kShape;
    TCHK_TRY(covers_update(out, {&a, b}));
    result = out.scalar_type();
  } else {
    TCHK_TRY(share_gpu({&a, b ? b : &a}));
  }
  Launch launch(a.device());
  TCHK_TRY(covers_rounding_to(result));
  if (common != result) TCHK_TRY(covers_rounding_to(common));

  formula.target = *kernel_dtype(result);
  formula.common = *kernel_dtype(common);
  formula.a = *kernel_dtype(a.scalar_type());
  formula.b = b ? *kernel_dtype(b->scalar_type()) : formula.a;
  formula.b_is_constant = b == nullptr;
  if (!out.defined()) out = launch.empty(*shape, elementwise_strides(*shape, inputs), result);
  // First, because a write can move a storage that an input shares.
  void* target = launch.write(out);
  runtime::check(kernels::compute(formula, target, launch.read(a), b ? launch.read(*b) : nullptr,
                                  layout_of(*shape, {&out, &a, b}), launch.stream()));
  return out;
}

}  // namespace

std::optional<float> reciprocal_of(const at::Scalar& divisor) {
  if (divisor.isComplex() || divisor.type() == at::kUInt64) return std::nullopt;
  const auto reciprocal = static_cast<float>(1 / divisor.toDouble());
  const float narrow = divisor.isFloatingPoint() ? static_cast<float>(divisor.toDouble())
                                                 : static_cast<float>(divisor.toLong());
  return compat::kReciprocalIsInF64 || reciprocal == 1 / narrow ? std::optional(reciprocal)
                                                                : std::nullopt;
}

Outcome<Tensor> try_binary(Binary op, const Tensor& out, const Tensor& t, const Tensor& other,
                           const at::Scalar& alpha) {
  // aten runs `t.mul_(scalar)` with the scalar first. The order of factors changes no bit.
  if (op == Binary::kMul && is_cpu_scalar(t) && other.is_cuda()) {
    return try_binary(op, out, other, t);
  }
  if (!is_computed(t.scalar_type())) return Decline::kDtype;
  const bool is_constant = is_cpu_scalar(other);
  if (!t.is_cuda() || !(is_constant || other.is_cuda())) return Decline::kDevice;
  // A scalar is wrapped in one of these three dtypes. aten refuses to subtract a bool.
  const at::ScalarType dtype = other.scalar_type();
  const bool is_number =
      dtype == at::kDouble || dtype == at::kLong || (dtype == at::kBool && op != Binary::kSub);
  if (!is_computed(dtype) && !(is_constant && is_number)) return Decline::kDtype;
  const at::ScalarType common = at::native::result_type(t, other);
  if (!is_computed(common)) return Decline::kDtype;

  Formula formula = {operator_of(op)};
  if (formula.op == Operator::kAdd) {
    const auto factor = factor_of(op, alpha);
    if (!factor) return Decline::kArgument;
    formula.alpha = *factor;
  }
  if (is_constant) TCHK_TRY(set_constant(formula, op, other, common));
  return run_formula(formula, out, {&t, &other}, common, compares(op) ? at::kBool : common);
}

Outcome<Tensor> try_binary(Binary op, const Tensor& out, const Tensor& t, const at::Scalar& other) {
  // Before the scalar is wrapped, so that declining stays cheap.
  if (!is_computed(t.scalar_type())) return Decline::kDtype;
  return try_binary(op, out, t, at::native::wrapped_scalar_tensor(other));
}

// A product with -1. aten's negation is arithmetic too on the GPU, and so gives the same NaN.
Outcome<Tensor> try_neg_out(const Tensor& t, const Tensor& out) {
  const at::ScalarType dtype = t.scalar_type();
  if (!is_computed(dtype) || (out.defined() && out.scalar_type() != dtype)) return Decline::kDtype;
  Formula formula = {Operator::kMul};
  formula.constant = -1;
  return run_formula(formula, out, {&t}, dtype, dtype);
}

}  // namespace tchk
