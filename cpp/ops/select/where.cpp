#include "cpp/ops/select/where.h"

#include <ATen/ops/result_type_native.h>

#include "cpp/core/elements.h"
#include "cpp/core/host_operands.h"
#include "cpp/core/output.h"
#include "cpp/core/reach.h"
#include "cpp/core/views.h"
#include "cpp/ops/select/engine.h"
#include "cpp/runtime/waits.h"

namespace tchk {
namespace {

// An operand of `where` in the result's dtype.
class WhereOperand {
 public:
  // aten copies a 0-dim CPU tensor to the GPU, where a constant will do.
  WhereOperand(const Tensor& t, at::ScalarType dtype)
      : tensor_(t.scalar_type() == dtype ? t : t.to(dtype)) {
    if (is_cpu_scalar(t)) constant_ = repeated_element(tensor_.const_data_ptr(), width_of(tensor_));
  }
  explicit WhereOperand(const kernels::Pattern& constant) : constant_(constant) {}

  Side side() const { return constant_ ? Side(*constant_) : Side(tensor_); }

 private:
  Tensor tensor_;
  std::optional<kernels::Pattern> constant_;
};

Outcome<> covers_where(const Tensor& condition, TensorPtrs operands, at::ScalarType dtype) {
  TCHK_TRY(share_gpu({&condition}));
  for (const Tensor* t : operands) {
    if (!is_cpu_scalar(*t)) TCHK_TRY(share_gpu({&condition, t}));
  }
  return ok_if(condition.scalar_type() == at::kBool && is_bool_or_numeric(dtype), Decline::kDtype);
}

Outcome<Tensor> run_where(const Tensor& condition, const WhereOperand& a, const WhereOperand& b,
                          at::ScalarType dtype, Tensor out) {
  const bool given = out.defined();
  const std::array inputs = {&condition, a.side().tensor, b.side().tensor};
  Launch launch(condition.device());
  if (const auto shape = broadcast_shape(inputs); shape && !given) {
    out = launch.empty(*shape, elementwise_strides(*shape, inputs), dtype);
  } else {
    lay_out_output(out, dtype, inputs);
  }
  if (given) TCHK_TRY(covers_update(out, inputs));
  launch_select(launch, out, condition, a.side(), b.side());
  return out;
}

Outcome<Tensor> try_where_tensors(const Tensor& condition, const Tensor& t, const Tensor& other,
                                  const Tensor& out) {
  const at::ScalarType dtype = at::native::result_type(t, other);
  TCHK_TRY(covers_where(condition, {&t, &other}, dtype));
  if (out.defined() && out.device() != condition.device()) return Decline::kDevice;
  if (out.defined() && out.scalar_type() != dtype) return Decline::kDtype;
  if ((t.is_cpu() || other.is_cpu()) && runtime::may_wait(condition.device())) {
    wait_if_pinned({&t, &other}, condition.device());
  }
  return run_where(condition, WhereOperand(t, dtype), WhereOperand(other, dtype), dtype, out);
}

}  // namespace

Outcome<Tensor> try_where(const Tensor& condition, const Tensor& t, const Tensor& other) {
  return try_where_out(condition, t, other, {});
}

Outcome<Tensor> try_where_out(const Tensor& condition, const Tensor& t, const Tensor& other,
                              const Tensor& out) {
  // aten uploads a CPU scalar and waits. Where that is an error, the program must still get it.
  if (condition.is_cuda() && (t.is_cpu() || other.is_cpu()) &&
      !runtime::may_wait(condition.device())) {
    return Decline::kDevice;
  }
  return try_where_tensors(condition, t, other, out);
}

Outcome<Tensor> try_where_by_value(const Tensor& condition, const Tensor& t, const Tensor& other) {
  return try_where_tensors(condition, t, other, {});
}

Outcome<Tensor> try_where_scalar(const Tensor& condition, const Tensor& t,
                                 const at::Scalar& other) {
  if (!t.is_cuda()) return Decline::kDevice;
  const at::ScalarType dtype = at::native::result_type(t, other);
  TCHK_TRY(covers_where(condition, {&t}, dtype));
  const auto pattern = pattern_of(other, dtype);
  if (!pattern) return Decline::kArgument;
  return run_where(condition, WhereOperand(t, dtype), WhereOperand(*pattern), dtype, {});
}

}  // namespace tchk
