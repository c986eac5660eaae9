#include "cpp/runtime/cuda/graph/hazards.h"

#include <c10/core/GradMode.h>

#include "cpp/runtime/runtime.h"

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

void Hazards::before(const ObservedOp& op) {
  if (!may_be_in_optimizer(op)) return;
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
  // Adam divides by its bias correction, adds epsilon and updates. RMSprop has no such division.
  steps_adam_ |= updates_parameter && op.name() == "aten::addcdiv_" &&
                 recent_ops_[0] == "aten::add_" && recent_ops_[1] == "aten::div";
  recent_ops_ = {std::string(op.name()), std::move(recent_ops_[0])};
}

void Hazards::after(const ObservedOp& op) {
  if (drew_on_cpu(op)) op_that_drew_on_cpu_ = op.name();
  // It runs no kernel, and newer libtorchs call it on another stream to set up random numbers.
  const bool only_allocates = op.name() == "aten::empty";
  op.for_each_output([&](const Tensor& t) {
    if (t.is_cuda() && !only_allocates && !runtime::is_capturing(t.device())) {
      uncaptured_op_ = op.name();
    }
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
           "step; run one step before capturing, or use Graphed";
  }
  if (worst == Role::kUpdatesParameter) {
    TORCH_WARN_ONCE(
        "Graph::capture: a tensor that was made in the capture updates a weight and is ",
        "kept. If it is optimizer state, every replay starts it afresh: run one step ",
        "before capturing.");
  }
  if (steps_adam_) {
    TORCH_WARN_ONCE("Graph::capture: tch keeps Adam's step count and learning rate on the CPU, so ",
                    "replays use those of the captured step, and train wrongly. Use ",
                    "tch_kernels::Optimizer in its place, or step it after each replay.");
  }
  if (!uncaptured_op_.empty()) {
    TORCH_WARN_ONCE("Graph::capture: ", uncaptured_op_, " ran on a stream that is not part of the ",
                    "capture, so replays leave it out. Have that stream wait for an event of the ",
                    "capturing one first, with Stream::wait.");
  }
  if (!op_that_drew_on_cpu_.empty()) {
    TORCH_WARN_ONCE("Graph::capture: ", op_that_drew_on_cpu_,
                    " drew random numbers on the CPU, so ",
                    "every replay uses the same ones. Draw them on the GPU.");
  }
  return std::nullopt;
}

}  // namespace tchk::gpu
