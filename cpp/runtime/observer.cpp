#include "cpp/runtime/observer.h"

#include <torch/csrc/autograd/graph_task.h>

#include <mutex>

#include "cpp/compat.h"

namespace tchk {
namespace {

// libtorch's callbacks carry no state, so they find their observer here.
std::atomic<Observer*> observer = nullptr;
// Other threads hold it while they call the observer, so that it cannot end meanwhile.
std::mutex observer_mutex;
std::atomic<at::CallbackHandle> following_callback = 0;

// Autograd reports these as if they were ops. The ops inside them are the real work.
bool is_autograds_label(std::string_view name) {
  return name == "detach_" || compat::starts_with(name, "autograd::engine");
}

// The ops of the observed thread, and of those to which libtorch carries its state.
class Following {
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
    Observer* found = observer;
    if (found == nullptr || is_autograds_label(record.name())) return nullptr;
    auto call = std::make_unique<OpenCall>();
    const ObservedOp op = {record, open_ops, open_scripts};
    found->before(op);
    ++(op.is_script() ? open_scripts : open_ops);
    return call;
  }

  static void after(const at::RecordFunction& record, at::ObserverContext* context) {
    if (context == nullptr) return;
    const auto& call = static_cast<const OpenCall&>(*context);
    open_ops = call.outer_ops;
    open_scripts = call.outer_scripts;
    if (Observer* found = observer) {
      found->after({record, open_ops, open_scripts}, std::uncaught_exceptions() > call.exceptions);
    }
  }

  static inline thread_local int open_ops = 0, open_scripts = 0;
};

template <void (Observer::*notify)(const ObservedOp&)>
void notify_unless_following(const at::RecordFunction& record) {
  const auto& own = at::get_record_function_tls_().sorted_tls_callbacks_;
  const auto follows = [](const auto& callback) { return callback.handle_ == following_callback; };
  if (std::any_of(own.begin(), own.end(), follows)) return;
  const std::lock_guard lock(observer_mutex);
  if (Observer* found = observer) (found->*notify)({record, 0, 0});
}

at::CallbackHandle observe_other_threads() {
  const auto before = [](const at::RecordFunction& record) {
    notify_unless_following<&Observer::before_elsewhere>(record);
    return std::unique_ptr<at::ObserverContext>();
  };
  const auto after = [](const at::RecordFunction& record, at::ObserverContext*) {
    notify_unless_following<&Observer::after_elsewhere>(record);
  };
  return at::addGlobalCallback(at::RecordFunctionCallback(before, after)
                                   .needsInputs(true)
                                   .needsOutputs(true)
                                   .scopes({at::RecordScope::FUNCTION}));
}

}  // namespace

ObservedOp::ObservedOp(const at::RecordFunction& of, int ops, int scripts)
    : record(of), traits(OpTraits::of(of)), outer_ops(ops), outer_scripts(scripts) {}

std::optional<Invocation> ObservedOp::invocation() const {
  if (traits == nullptr) return std::nullopt;
  return Invocation(*traits, record.inputs(), at::kCUDA);
}

void ObservedOp::for_each_input(c10::function_ref<void(const Tensor&)> visit) const {
  for (const c10::IValue& value : record.inputs()) for_each_tensor(value, visit);
}

void ObservedOp::for_each_output(c10::function_ref<void(const Tensor&)> visit) const {
  for (const c10::IValue& value : record.outputs()) for_each_tensor(value, visit);
}

bool ObservedOp::touches_elements() const {
  if (traits == nullptr) return compat::starts_with(name(), "tch_kernels::");
  return traits->kind != OpTraits::Kind::kView && traits->kind != OpTraits::Kind::kComposite;
}

bool is_in_backward() { return torch::autograd::get_current_graph_task_id() >= 0; }

Observation::Observation(Observer& watching) {
  following_callback = Following::add();
  elsewhere_ = observe_other_threads();
  observer = &watching;
}

Observation::~Observation() {
  const std::lock_guard lock(observer_mutex);
  observer = nullptr;
  at::removeCallback(elsewhere_);
  at::removeCallback(following_callback);
}

bool Observation::is_under_way() { return observer != nullptr; }

}  // namespace tchk
