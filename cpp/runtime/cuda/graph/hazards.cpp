#include "cpp/runtime/cuda/graph/hazards.h"

#include <c10/core/GradMode.h>

#include "cpp/runtime/capture.h"
#include "cpp/runtime/stream.h"

namespace tchk::gpu {
namespace {

bool may_be_in_optimizer(const ObservedOp& op) {
  return op.is_outermost() && !c10::GradMode::is_enabled() && !is_in_backward();
}

}  // namespace

void Hazards::suspect(const Tensor& t, Role role) {
  if (!t.has_storage()) return;
  Suspect& found =
      suspects_.try_emplace(storage_of(t), Suspect{weak_storage(t), role}).first->second;
  found.role = std::max(found.role, role);
}

void Hazards::before(const ObservedOp& op, const std::optional<Invocation>& call) {
  other_threads.before(op, call, /*is_captured=*/true);
  if (call && call->draws() && !call->device() && op_that_drew_on_cpu_.empty()) {
    op_that_drew_on_cpu_ = op.name();
  }
  if (may_be_in_optimizer(op)) watch_for_optimizer(op);
}

void Hazards::watch_for_optimizer(const ObservedOp& op) {
  std::vector<Tensor> operands;
  op.for_each_input([&](const Tensor& t) { operands.push_back(t); });
  if (operands.empty()) return;
  const Tensor& target = operands.front();
  const bool updates_parameter = op.name().back() == '_' && is_parameter(target);
  for (const Tensor& t : operands) {
    if (const auto found = suspects_.find(storage_of(t));
        found != suspects_.end() && found->second.role == Role::kZeros) {
      // Adam and RMSprop start each running mean as zeros, and first let it decay.
      const bool decays =
          &t == &target && (op.name() == "aten::mul_" || op.name() == "aten::lerp_");
      found->second.role = Role::kInUse;
      if (decays) decayed_.emplace_back(storage_of(t), t.sizes().vec());
    }
    if (updates_parameter && &t != &target && storage_of(t) != storage_of(target.grad())) {
      suspect(t, Role::kUpdatesParameter);
    }
  }
  // A scan starts from zeros too, but no weight of its shape is then updated.
  for (const auto& [storage, sizes] : updates_parameter ? std::exchange(decayed_, {}) : Shapes()) {
    if (target.sizes().equals(sizes)) suspects_.at(storage).role = Role::kOptimizerState;
  }
  // Adam divides by its bias correction, which is a number, adds epsilon and updates. RMSprop has
  // no such division.
  steps_adam_ |= adam_ops_ == 2 && updates_parameter && op.name() == "aten::addcdiv_";
  const bool divides_by_number = op.name() == "aten::div" && operands.size() == 1;
  adam_ops_ = divides_by_number ? 1 : adam_ops_ == 1 && op.name() == "aten::add_" ? 2 : 0;
}

void Hazards::after(const ObservedOp& op) {
  other_threads.after(op, /*is_captured=*/true);
  // Newer libtorchs allocate on another stream, to set up random numbers. That runs no kernel.
  const bool launches = op.touches_elements() && op.name() != "aten::empty";
  op.for_each_output([&](const Tensor& t) {
    if (t.is_cuda() && launches && !runtime::is_capturing(t.device())) uncaptured_op_ = op.name();
    if (!may_be_in_optimizer(op)) return;
    if (op.name() == "aten::zeros_like") suspect(t, Role::kZeros);
    // SGD starts its momentum so. tch's own `clone` is the overload that takes an output.
    if (op.name() == "aten::clone" && op.record.num_inputs() == 2) {
      suspect(t, Role::kOptimizerState);
    }
  });
}

std::optional<std::string> Hazards::judge(const std::vector<c10::Storage>& outputs) const {
  Role worst = Role::kZeros;
  for (const c10::Storage& output : outputs) {
    const auto found = suspects_.find(output.unsafeGetStorageImpl());
    if (found != suspects_.end()) worst = std::max(worst, found->second.role);
  }
  if (worst == Role::kOptimizerState) {
    return "an optimizer made its state during the capture, so every replay would be its first "
           "step; run one step before capturing, or use fuse";
  }
  if (steps_adam_) {
    return "tch keeps Adam's step count and learning rate on the CPU, so replays would use those "
           "of the captured step; use tch_kernels::Optimizer in its place, or step it after each "
           "replay";
  }
  if (!uncaptured_op_.empty()) {
    return uncaptured_op_ +
           " ran on a stream that is not part of the capture, so replays would leave it out; have "
           "that stream wait for an event of the capturing one first, with Stream::wait";
  }
  if (!op_that_drew_on_cpu_.empty()) {
    return op_that_drew_on_cpu_ +
           " drew random numbers on the CPU, so every replay would use the same ones; draw them on "
           "the GPU";
  }
  if (other_threads.fault()) return other_threads.fault();
  if (worst == Role::kUpdatesParameter) {
    TORCH_WARN_ONCE(
        "Graph::capture: a tensor that was made in the capture updates a weight and is ",
        "kept. If it is optimizer state, every replay starts it afresh: run one step ",
        "before capturing.");
  }
  return std::nullopt;
}

}  // namespace tchk::gpu
