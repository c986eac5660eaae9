// The optimizer, and the modes that set the precision of training.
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

}  // namespace

std::unique_ptr<optim::Optimizer> new_optimizer(const ConfigArg& config, double lr,
                                                int64_t device) {
  const optim::Rule rule = {config.algorithm, config.nesterov, config.amsgrad,
                            config.dampening, config.beta2,    config.eps};
  const kernels::Settings settings = {lr, config.momentum, config.weight_decay};
  const deferred::Pause pause = undeferred();
  return std::make_unique<optim::Optimizer>(rule, settings, device_of(device));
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
  const Entry entry(TCHK_OP("Optimizer::grad_norm"), {&optimizer.norm()});
  optimizer.join_stream();
  return boxed(optimizer.norm().clone());
}

BoxedTensors settings_and_steps_of(const optim::Optimizer& optimizer) {
  runtime::refuse_in_capture("saves or loads an optimizer");
  if (optimizer.settings().is_cuda()) runtime::announce_wait();
  const deferred::Pause pause = undeferred();
  optimizer.join_stream();
  return boxed(std::vector{optimizer.settings(), optimizer.total_steps()});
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

}  // namespace tchk::bridge
