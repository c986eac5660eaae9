// The optimizer, and the modes that decide the bits of training.
#include <ATen/Context.h>

#include "cpp/bridge/casts.h"
#include "cpp/bridge/entry.h"
#include "cpp/runtime/capture.h"
#include "cpp/runtime/waits.h"

namespace tchk::bridge {
namespace {

// An optimizer orders its streams by events, which would leave out any ops that are put off.
deferred::Pause undeferred() {
  return deferred::Pause({deferred::Reason::kOwnFunction, "Optimizer"});
}

void perform(Op& op, optim::Optimizer& optimizer, const optim::Task& task) {
  const std::vector<const Tensor*> operands = optimizer.prepare(task);
  const Entry entry(op, operands);
  optimizer.run(task);
}

// Of a number that the optimizer keeps on its device.
Tensor copy_of_number(Op& op, const optim::Optimizer& optimizer, const Tensor& number) {
  const Entry entry(op, {&number});
  optimizer.join_stream();
  return number.clone();
}

}  // namespace

std::unique_ptr<optim::Optimizer> new_optimizer(const ConfigArg& config, double lr,
                                                int64_t device) {
  const optim::Rule rule = {config.algorithm, config.nesterov, config.amsgrad,
                            config.dampening, config.beta2,    config.eps};
  const kernels::Settings settings = {lr, config.momentum, config.weight_decay};
  const deferred::Pause pause = undeferred();
  return std::make_unique<optim::Optimizer>(rule, settings, device_of(device));
}

void scale_losses(optim::Optimizer& optimizer, const ScalingArg& scaling) {
  const deferred::Pause pause = undeferred();
  optimizer.scale_losses({scaling.initial, scaling.growth, scaling.backoff, scaling.interval});
}

void add_variable(optim::Optimizer& optimizer, rust::Str name, const Tensor& weight, size_t group) {
  const deferred::Pause pause = undeferred();
  optimizer.add(std::string(name.data(), name.size()), weight, group);
}

void change_setting(optim::Optimizer& optimizer, optim::Setting setting, int64_t group,
                    double value) {
  // Replays would keep to this value, whatever the schedule did later.
  runtime::refuse_in_capture("changes a setting");
  const c10::OptionalStreamGuard behind_last_step = optimizer.follow_stream();
  // Another thread may have forked a capture onto that stream.
  runtime::refuse_in_capture("changes a setting");
  const Entry entry(TCHK_OP("Optimizer::set"), {&optimizer.settings()});
  if (setting == optim::Setting::kMomentum && value != 0) optimizer.use_momentum();
  optimizer.set(setting, group < 0 ? std::nullopt : std::optional<size_t>(group), value);
}

void clip_gradients(optim::Optimizer& optimizer, optim::ClipKind clip, double max) {
  perform(TCHK_OP("Optimizer::clip"), optimizer, {clip, max, /*steps=*/false});
}

void step(optim::Optimizer& optimizer, optim::ClipKind clip, double max) {
  perform(TCHK_OP("Optimizer::step"), optimizer, {clip, max, /*steps=*/true});
}

BoxedTensor grad_norm(const optim::Optimizer& optimizer) {
  return boxed(copy_of_number(TCHK_OP("Optimizer::grad_norm"), optimizer, optimizer.norm()));
}

BoxedTensor loss_scale(const optim::Optimizer& optimizer) {
  const Tensor& scale = optimizer.loss_scale().value().scale();
  return boxed(copy_of_number(TCHK_OP("Optimizer::loss_scale"), optimizer, scale));
}

BoxedTensor skipped_steps(const optim::Optimizer& optimizer) {
  const Tensor& count = optimizer.loss_scale().value().skipped_steps();
  return boxed(copy_of_number(TCHK_OP("Optimizer::skipped_steps"), optimizer, count));
}

BoxedTensors settings_and_numbers_of(const optim::Optimizer& optimizer) {
  runtime::refuse_in_capture("saves or loads an optimizer");
  if (optimizer.settings().is_cuda()) runtime::announce_wait();
  const deferred::Pause pause = undeferred();
  optimizer.join_stream();
  std::vector tensors = {optimizer.settings(), optimizer.total_steps()};
  if (const auto& scale = optimizer.loss_scale())
    tensors.insert(tensors.end(), scale->state().begin(), scale->state().end());
  return boxed(std::move(tensors));
}

BoxedTensors state_of(optim::Optimizer& optimizer, size_t variable, bool made) {
  return boxed(optimizer.state_of(variable, made));
}

size_t identity(const Tensor& t) { return reinterpret_cast<size_t>(t.unsafeGetTensorImpl()); }

std::unique_ptr<AutocastGuard> begin_autocast(int32_t kind) {
  return std::make_unique<AutocastGuard>(static_cast<at::ScalarType>(kind));
}

void set_tf32(bool is_allowed) {
  deferred::Queue::flush_all({deferred::Reason::kSetting, "set_tf32"});
  at::globalContext().setAllowTF32CuBLAS(is_allowed);
  at::globalContext().setAllowTF32CuDNN(is_allowed);
}

void set_deterministic(bool is_on) {
  // Our definition of it flushes the queues: see cpp/deferred/interposed.cpp.
  at::globalContext().setDeterministicAlgorithms(is_on, /*warn_only=*/false);
}

}  // namespace tchk::bridge
