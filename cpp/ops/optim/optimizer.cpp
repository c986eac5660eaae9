#include "cpp/ops/optim/optimizer.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/linalg_vector_norm.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/zeros.h>
#include <c10/core/GradMode.h>

#include "cpp/ops/optim/fused.h"
#include "cpp/runtime/capture.h"
#include "cpp/runtime/waits.h"

namespace tchk::optim {
namespace {

constexpr int64_t kSettingsInRow = sizeof(kernels::Settings) / sizeof(double);

size_t first_buffers(const Rule& rule, const kernels::Settings& settings) {
  if (rule.algorithm == Algorithm::kSgd) return settings.momentum != 0;
  return rule.amsgrad ? 3 : 2;
}

const float* value_if_defined(const Tensor& t) {
  return t.defined() ? t.const_data_ptr<float>() : nullptr;
}

// The norm of all gradients, with the precision of the widest. `like` is an f32 beside the
// settings, and so is `inverse_scale` if they are scaled.
Tensor joint_norm(std::optional<FusedVariables>& fused, Variables others, const Tensor& like,
                  const Tensor& inverse_scale) {
  const Tensor norm = at::zeros({}, like.options());
  if (fused) fused->write_gradient_norm(norm, value_if_defined(inverse_scale));
  if (others.empty()) return norm;
  std::vector<Tensor> parts = {norm};
  for (const Variable* variable : others) {
    parts.push_back(stock::gradient_norm(*variable, inverse_scale).to(norm.device()));
  }
  return at::linalg_vector_norm(at::stack(parts));
}

}  // namespace

Optimizer::Optimizer(const Rule& rule, const kernels::Settings& settings, c10::Device device)
    : rule_(rule), buffers_(first_buffers(rule, settings)) {
  runtime::refuse_in_capture("makes an optimizer");
  StreamOrder::join(order_, device);
  total_steps_ = at::zeros({}, at::device(device).dtype(at::kLong));
  norm_ = at::zeros({}, at::device(device).dtype(at::kFloat));
  // Filled in place, since an upload would wait.
  settings_ = at::empty({2, kSettingsInRow}, at::device(device).dtype(at::kDouble));
  set(Setting::kLr, std::nullopt, settings.lr);
  set(Setting::kMomentum, std::nullopt, settings.momentum);
  set(Setting::kWeightDecay, std::nullopt, settings.weight_decay);
}

// A graph that has captured a step sees that the table has moved, and so is not replayed.
void Optimizer::move_settings(const Tensor& table) {
  keep_for_current_stream(settings_);
  settings_.set_data(table);
}

void Optimizer::add(std::string name, const Tensor& weight, size_t group) {
  if (group >= groups()) {
    runtime::refuse_in_capture("adds a group to an optimizer");
    join_stream();
    const int64_t missing = group + 1 - groups();
    move_settings(at::cat({settings_, settings_[0].expand({missing, kSettingsInRow})}));
  }
  std::shared_ptr<State>& state = states_[weight.unsafeGetTensorImpl()];
  if (!state) state = std::make_shared<State>();
  variables_.push_back({name, name + ".grad()", weight, static_cast<int64_t>(group) + 1, state});
}

void Optimizer::zero_grad() const {
  for (const Variable& variable : variables_) {
    Tensor& gradient = variable.weight.mutable_grad();
    // As libtorch does.
    if (gradient.defined() && !gradient.is_view()) gradient.detach_();
    gradient.reset();
  }
}

void Optimizer::set(Setting setting, std::optional<size_t> group, double value) const {
  const Tensor column = settings_.select(1, static_cast<int64_t>(setting));
  (group ? column[*group + 1] : column).fill_(value);
}

void Optimizer::use_momentum() {
  if (buffers_ > 0) return;
  join_stream();
  move_settings(settings_.clone());
  buffers_ = 1;
}

std::vector<Tensor> Optimizer::state_of(size_t index, bool made) {
  const Variable& variable = variables_.at(index);
  const State& state = *variable.state;
  if (made || state.steps.defined()) fit_state(variable, buffers_);
  if (!state.steps.defined()) return {};
  std::vector<Tensor> tensors = {state.steps};
  for (const Tensor& buffer : state.buffers) tensors.push_back(as_real(buffer));
  return tensors;
}

std::vector<const Variable*> Optimizer::variables_with_gradients() const {
  std::vector<const Variable*> found;
  for (const Variable& variable : variables_) {
    if (variable.gradient().defined()) found.push_back(&variable);
  }
  return found;
}

std::vector<const Tensor*> Optimizer::prepare(const Task& task) {
  const c10::Device home = (variables_.empty() ? settings_ : variables_[0].weight).device();
  const std::vector<const Variable*> active = variables_with_gradients();
  for (const Variable* variable : active) {
    check_variable(*variable, task.clip != ClipKind::kNone);
    if (variable->weight.is_cpu()) runtime::refuse_in_capture("trains a variable on the CPU");
    if (variable->weight.is_cpu() != home.is_cpu()) runtime::announce_wait();
  }
  if (settings_.device() != home) {
    runtime::announce_wait();
    join_stream();
    const Tensor norm = norm_.to(home), total_steps = total_steps_.to(home);
    const auto loss_scale = loss_scale_ ? std::optional(loss_scale_->to(home)) : std::nullopt;
    move_settings(settings_.to(home));
    norm_ = norm, total_steps_ = total_steps, loss_scale_ = loss_scale;
  }

  std::vector<const Tensor*> operands = {&settings_, &norm_, &total_steps_};
  if (loss_scale_) {
    for (const Tensor& t : loss_scale_->state()) operands.push_back(&t);
  }
  for (const Variable& variable : variables_) operands.push_back(&variable.weight);
  for (const Variable* variable : active) {
    operands.push_back(&variable->gradient());
    if (!task.steps || buffers_ == 0) continue;
    fit_state(*variable, buffers_);
    operands.push_back(&variable->state->steps);
    for (const Tensor& buffer : variable->state->buffers) operands.push_back(&buffer);
  }
  return operands;
}

void Optimizer::add_changes(stock::Changes& changes, Variables variables, const Task& task,
                            const Tensor& norm) const {
  // All are clipped before any steps, since tied weights share a gradient.
  for (const Variable* variable : variables) {
    if (task.clip == ClipKind::kValue) changes.clip_by_value(*variable, task.max);
    if (task.clip == ClipKind::kNorm) changes.clip_by_norm(*variable, task.max, norm);
  }
  if (!task.steps) return;
  for (const Variable* variable : variables) {
    changes.step(*variable, rule_, settings_, total_steps_);
  }
}

void Optimizer::run(const Task& task) const {
  const c10::NoGradGuard unrecorded;
  join_stream();
  const Division division = divide(variables_with_gradients(), settings_.device());
  if (division.reason || !division.fused.empty()) Call::count(division.reason);

  // First all memory is found, and nothing changes.
  std::optional<FusedVariables> fused;
  if (!division.fused.empty()) fused.emplace(division.fused, settings_);
  const Tensor inverse_scale = loss_scale_ ? loss_scale_->scale().reciprocal() : Tensor();
  // The norm also shows whether a scaled gradient has overflowed.
  const bool needs_norm = loss_scale_ || task.clip == ClipKind::kNorm;
  const bool aten_reads_norm = loss_scale_ || !fused || !division.stock.empty();
  const Tensor norm = needs_norm && aten_reads_norm
                          ? joint_norm(fused, division.stock, norm_, inverse_scale)
                          : Tensor();
  std::optional<Unscaling> unscaling;
  if (loss_scale_) unscaling.emplace(inverse_scale, norm);
  stock::Changes changes(division.stock, unscaling);
  add_changes(changes, division.stock, task, norm);

  // Once the norm is written, nothing can fail.
  if (norm.defined()) {
    norm_.copy_(norm);
  } else if (needs_norm) {
    fused->write_gradient_norm(norm_, nullptr);
  }
  if (fused) {
    const Clip clip = {task.clip, static_cast<float>(task.max), norm_.const_data_ptr<float>(),
                       value_if_defined(inverse_scale)};
    task.steps ? fused->step(rule_, buffers_, clip, total_steps_) : fused->clip(clip);
  } else if (task.steps && !division.stock.empty()) {
    total_steps_.add_(1);
    if (unscaling) total_steps_.add_(unscaling->is_skipped, -1);
  }
  changes.apply();
  if (unscaling && task.steps) loss_scale_->update(*unscaling);
}

}  // namespace tchk::optim
