#include "cpp/runtime/observer.h"

#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/csrc/autograd/graph_task.h>

#include "cpp/compat.h"
#include "cpp/runtime/obstacle.h"

namespace tchk {
namespace {

// libtorch's callbacks carry no state, so they find their observer here.
thread_local Observer* thread_observer = nullptr;
std::atomic<Observer*> following_observer = nullptr;

Observer* find_following_observer() { return following_observer; }

// Autograd reports these as if they were ops. The ops inside them are the real work.
bool is_autograds_label(std::string_view name) {
  return name == "detach_" || compat::starts_with(name, "autograd::engine");
}

template <class Values>
void for_each_tensor(const Values& values, c10::function_ref<void(const Tensor&)> visit) {
  for (const c10::IValue& value : values) {
    for_each_leaf(value, [&](const c10::IValue& leaf) {
      if (leaf.isTensor() && leaf.toTensor().defined()) visit(leaf.toTensor());
    });
  }
}

template <Observer* (*find_observer)()>
class Callbacks {
 public:
  static at::CallbackHandle add() {
    // TorchScript's fused kernels pass through no op, so a script's own arguments are shown too.
    return at::addThreadLocalCallback(
        at::RecordFunctionCallback(before, after)
            .needsInputs(true)
            .needsOutputs(true)
            .scopes({at::RecordScope::FUNCTION, at::RecordScope::TORCHSCRIPT_FUNCTION}));
  }

 private:
  struct OpenCall : at::ObserverContext {
    int outer_ops = open_ops, outer_scripts = open_scripts;
    int exceptions = std::uncaught_exceptions();
  };

  static std::unique_ptr<at::ObserverContext> before(const at::RecordFunction& record) {
    Observer* observer = find_observer();
    if (observer == nullptr || is_autograds_label(record.name())) return nullptr;
    auto call = std::make_unique<OpenCall>();
    const ObservedOp op = {record, open_ops, open_scripts};
    observer->before(op);
    if (const std::optional<Obstacle> obstacle = obstacle_in(op)) note_obstacle(*obstacle);
    ++(op.is_script() ? open_scripts : open_ops);
    return call;
  }

  static void after(const at::RecordFunction& record, at::ObserverContext* context) {
    if (context == nullptr) return;
    const auto& call = static_cast<const OpenCall&>(*context);
    open_ops = call.outer_ops;
    open_scripts = call.outer_scripts;
    if (Observer* observer = find_observer()) {
      observer->after({record, open_ops, open_scripts},
                      std::uncaught_exceptions() > call.exceptions);
    }
  }

  static inline thread_local int open_ops = 0, open_scripts = 0;
};

}  // namespace

void ObservedOp::for_each_input(c10::function_ref<void(const Tensor&)> visit) const {
  for_each_tensor(record.inputs(), visit);
}

void ObservedOp::for_each_output(c10::function_ref<void(const Tensor&)> visit) const {
  for_each_tensor(record.outputs(), visit);
}

void for_each_leaf(const c10::IValue& value, c10::function_ref<void(const c10::IValue&)> visit) {
  const auto visit_each = [&](const auto& parts) {
    for (const c10::IValue& part : parts) for_each_leaf(part, visit);
  };
  if (value.isList() && !value.isIntList()) return visit_each(value.toListRef());
  if (value.isTuple()) return visit_each(value.toTupleRef().elements());
  if (value.isObject()) return visit_each(value.toObjectRef().slots());
  if (!value.isGenericDict()) return visit(value);
  for (const auto& entry : value.toGenericDict()) for_each_leaf(entry.value(), visit);
}

bool is_random(const at::RecordFunction& op) {
  const auto name = op.operator_name();
  const auto found = name ? c10::Dispatcher::singleton().findOp(*name) : std::nullopt;
  return found && found->hasTag(at::Tag::nondeterministic_seeded) &&
         !found->hasKernelForDispatchKey(c10::DispatchKey::CompositeImplicitAutograd);
}

bool drew_on_cpu(const ObservedOp& op) {
  bool has_cpu_output = false, has_gpu_output = false;
  op.for_each_output(
      [&](const Tensor& t) { (t.is_cpu() ? has_cpu_output : has_gpu_output) = true; });
  return has_cpu_output && !has_gpu_output && is_random(op.record);
}

bool is_in_backward() { return torch::autograd::get_current_graph_task_id() >= 0; }

ThreadObserver::ThreadObserver(Observer& observer) : callback_(Callbacks<current>::add()) {
  thread_observer = &observer;
}

ThreadObserver::~ThreadObserver() {
  at::removeCallback(callback_);
  thread_observer = nullptr;
}

Observer* ThreadObserver::current() { return thread_observer; }

FollowingObserver::FollowingObserver(Observer& observer)
    : callback_(Callbacks<find_following_observer>::add()) {
  following_observer = &observer;
}

FollowingObserver::~FollowingObserver() {
  at::removeCallback(callback_);
  following_observer = nullptr;
}

}  // namespace tchk
