#include "cpp/select.h"

#include <ATen/ExpandUtils.h>
#include <ATen/native/TypeProperties.h>
#include <ATen/ops/result_type_native.h>
#include <ATen/ops/where.h>

#include "cpp/checks.h"
#include "cpp/elements.h"
#include "cpp/views.h"
#include "cuda/select.h"
#include "cuda/transfer.h"

namespace tchk {
namespace {

void run_select(Launch& launch, const Tensor& target, const Tensor* mask, const Side& selected,
                const Side* otherwise, std::optional<Unselected> in_place) {
  const auto input = [&](const Side& side) {
    return kernels::SelectInput{side.tensor ? launch.read(*side.tensor) : nullptr, side.constant};
  };
  kernels::Select op;
  // First, because a write can move a storage that an input shares.
  op.operands.target = launch.write(target);
  if (mask) op.operands.mask = static_cast<const uint8_t*>(launch.read(*mask));
  op.operands.selected = input(selected);
  if (otherwise) op.operands.otherwise = input(*otherwise);
  if (selected.tensor) op.operands.sign_flip = sign_flip(target, *selected.tensor).value();
  op.layout = layout_of(target.sizes(),
                        {&target, mask, selected.tensor, otherwise ? otherwise->tensor : nullptr});
  op.width = width_of(target);
  op.in_place = in_place.has_value();
  op.writes_only_selected = in_place == Unselected::kUntouched;
  op.host_side = host_side_of(target, selected.tensor);
  runtime::check(kernels::select(op, launch.stream()));
}

// target = mask ? selected : otherwise
void launch_select(Launch& launch, const Tensor& target, const Tensor& mask, const Side& selected,
                   const Side& otherwise) {
  run_select(launch, target, &mask, selected, &otherwise, /*in_place=*/{});
}

bool is_cpu_scalar(const Tensor& t) { return t.is_cpu() && t.dim() == 0; }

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

bool covers_where(const Tensor& condition, TensorPtrs operands, at::ScalarType dtype) {
  if (condition.scalar_type() != at::kBool || !is_plain(dtype) || !share_gpu({&condition})) {
    return false;
  }
  return std::all_of(operands.begin(), operands.end(), [&](const Tensor* t) {
    return is_cpu_scalar(*t) || share_gpu({&condition, t});
  });
}

bool run_where(const Tensor& condition, const WhereOperand& a, const WhereOperand& b,
               at::ScalarType dtype, Tensor& out) {
  const bool given = out.defined();
  const std::array inputs = {&condition, a.side().tensor, b.side().tensor};
  const auto is_like_output = [&](const Tensor* t) {
    return t && t->sizes() == condition.sizes() && t->is_contiguous();
  };
  Launch launch(condition.device());
  // The general rule for the strides is a good part of a small call's time.
  if (!given && std::all_of(inputs.begin(), inputs.end(), is_like_output)) {
    out = launch.empty(condition.sizes(), dtype);
  } else {
    lay_out_output(out, dtype, inputs);
  }
  if (given) {
    for (const Tensor* input : {a.side().tensor, b.side().tensor}) {
      if (!can_update(out, condition, input)) return false;
    }
  }
  launch_select(launch, out, condition, a.side(), b.side());
  return true;
}

std::optional<kernels::Pattern> masked_fill_pattern(const Tensor& t, const Tensor& mask,
                                                    const at::Scalar& value) {
  if (mask.scalar_type() != at::kBool || !is_standard(t.scalar_type()) || !share_gpu({&t, &mask})) {
    return std::nullopt;
  }
  return pattern_of(value, t.scalar_type());
}

// aten still takes a condition of bytes, with a warning.
void require_condition(const Tensor& condition) {
  if (!condition.defined() || condition.scalar_type() != at::kByte) {
    require_mask(condition, "condition");
  }
  require_strided(condition, "condition");
}

}  // namespace

void launch_update(Launch& launch, const Tensor& target, const Tensor& mask, const Side& selected,
                   Unselected unselected) {
  run_select(launch, target, &mask, selected, nullptr, unselected);
}

void launch_copy(Launch& launch, const Tensor& target, const Tensor& source) {
  // CUDA makes a copy within the host on the CPU, after a wait.
  const bool is_block = (target.is_cuda() || source.is_cuda()) && target.numel() > 1 &&
                        have_same_signs(target, source) && are_dense_alike(target, source);
  if (!is_block) return run_select(launch, target, nullptr, source, nullptr, /*in_place=*/{});
  void* bytes = launch.write(target);
  runtime::check(kernels::copy_bytes(bytes, launch.read(source), target.nbytes(), launch.stream()));
}

bool can_update(const Tensor& target, const Tensor& mask, const Tensor* source) {
  const auto usable = [&](const Tensor& input) {
    return share_gpu({&target, &input}) && at::is_expandable_to(input.sizes(), target.sizes()) &&
           is_apart_or_same(target, input);
  };
  return usable(mask) && (source == nullptr || usable(*source)) && !may_overlap_itself(target);
}

bool try_where(const Tensor& condition, const Tensor& t, const Tensor& other, Tensor& out) {
  const at::ScalarType dtype = at::native::result_type(t, other);
  if (!covers_where(condition, {&t, &other}, dtype)) return false;
  if (out.defined() && (out.scalar_type() != dtype || out.device() != condition.device())) {
    return false;
  }
  return run_where(condition, WhereOperand(t, dtype), WhereOperand(other, dtype), dtype, out);
}

Tensor try_masked_fill(const Tensor& t, const Tensor& mask, const at::Scalar& value) {
  const auto pattern = masked_fill_pattern(t, mask, value);
  const auto shape = broadcast_shape(t.sizes(), mask.sizes());
  if (!pattern || !shape) return {};
  Launch launch(t.device());
  Tensor out = launch.empty(*shape, t.scalar_type());
  launch_select(launch, out, mask, *pattern, t);
  return out;
}

bool try_masked_fill_(const Tensor& t, const Tensor& mask, const at::Scalar& value) {
  const auto pattern = masked_fill_pattern(t, mask, value);
  if (!pattern || !can_update(t, mask)) return false;
  Launch launch(t.device());
  launch_update(launch, t, mask, *pattern);
  return true;
}

BoxedTensor where_self(const Tensor& t, const Tensor& condition, const Tensor& other) {
  const OpScope op("where_self", {&t, &condition, &other});
  require_strided(t, "t");
  require_condition(condition);
  require_strided(other, "other");
  require_broadcast(other, "other", require_broadcast(condition, "condition", t.sizes(), "`t`"),
                    "`t` and `condition`");
  Tensor out;
  if (tally(can_skip_dispatcher({&t, &condition, &other}) && try_where(condition, t, other, out))) {
    return boxed(std::move(out));
  }
  return boxed(at::where(condition, t, other));
}

BoxedTensor where_scalarother(const Tensor& t, const Tensor& condition, ScalarArg other_arg) {
  const OpScope op("where_scalarother", {&t, &condition});
  require_strided(t, "t");
  require_condition(condition);
  require_broadcast(condition, "condition", t.sizes(), "`t`");
  const at::Scalar other = to_scalar(other_arg);
  const at::ScalarType dtype = at::native::result_type(t, other);
  const auto pattern = pattern_of(other, dtype);
  Tensor out;
  if (tally(pattern && can_skip_dispatcher({&t, &condition}) && t.is_cuda() &&
            covers_where(condition, {&t}, dtype) &&
            run_where(condition, WhereOperand(t, dtype), WhereOperand(*pattern), dtype, out))) {
    return boxed(std::move(out));
  }
  return boxed(
      naming_scalar(other, "other", dtype, [&] { return at::where(condition, t, other); }));
}

BoxedTensor masked_fill(const Tensor& t, const Tensor& mask, ScalarArg value_arg) {
  const OpScope op("masked_fill", {&t, &mask});
  require_strided(t, "t");
  require_mask(mask, "mask");
  require_broadcast(mask, "mask", t.sizes(), "`t`");
  const at::Scalar value = to_scalar(value_arg);
  Tensor out = can_skip_dispatcher({&t, &mask}) ? try_masked_fill(t, mask, value) : Tensor();
  if (tally(out.defined())) return boxed(std::move(out));
  return boxed(
      naming_scalar(value, "value", t.scalar_type(), [&] { return t.masked_fill(mask, value); }));
}

void masked_fill_(const Tensor& t, const Tensor& mask, ScalarArg value_arg) {
  const OpScope op("masked_fill_", {&t, &mask});
  require_strided(t, "t");
  require_writable(t, "t");
  require_mask(mask, "mask");
  require_expands_to(mask, "mask", t, "t");
  const at::Scalar value = to_scalar(value_arg);
  if (tally(can_skip_dispatcher({&t, &mask}) && try_masked_fill_(t, mask, value))) {
    return bump_version(t);
  }
  naming_scalar(value, "value", t.scalar_type(), [&] { t.masked_fill_(mask, value); });
}

}  // namespace tchk
