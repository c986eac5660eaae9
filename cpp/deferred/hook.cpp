#include "cpp/deferred/hook.h"

#include <torch/library.h>

#include <mutex>
#include <unordered_set>

#include "cpp/deferred/recorder.h"
#include "cpp/runtime/warnings.h"

namespace tchk::deferred {
namespace {

void hook(const c10::OperatorHandle& op, c10::DispatchKeySet keys, torch::jit::Stack* stack) {
  if (Recorder* recorder = Recorder::current()) {
    return recorder->record(op, keys & kKeysBelowHook, *stack);
  }
  TORCH_CHECK(
      !c10::impl::tls_is_dispatch_key_included(c10::DispatchKey::FuncTorchDynamicLayerFrontMode),
      "with this libtorch, torch.func cannot run in a process that has called `fuse`");
  // A script's `fork` has carried the key to this thread.
  const OpTraits& traits = OpTraits::of(op);
  const Invocation call(traits, torch::jit::last(*stack, traits.arity), deferred_device_type);
  settle(call, nullptr);
  run_now(call, keys & kKeysBelowHook, *stack);
}

class Registration {
 public:
  // A key has one fallback. Where libtorch has taken it, each op gets a kernel of its own.
  Registration() : has_fallback_(!dispatcher_.hasBackendFallbackForDispatchKey(kHookKey)) {
    if (has_fallback_) {
      keep(dispatcher_.registerFallback(kHookKey, boxed_hook(), "tch-kernels"));
    } else {
      keep(dispatcher_.addRegistrationListener(std::make_unique<Listener>(has_new_ops_)));
    }
  }

  void cover_new_ops() {
    const std::lock_guard lock(mutex_);
    if (!has_new_ops_.exchange(false)) return;
    // libtorch warns about a kernel that replaces another.
    const SilencedWarnings silenced;
    for (const c10::OperatorName& name : dispatcher_.getAllOpNames()) {
      // A view touches no element, and so need not be caught.
      const bool is_view = OpTraits::is_view(name.name);
      if ((has_fallback_ && !is_view) || !covered_.insert(name).second) continue;
      keep(dispatcher_.registerImpl(name, kHookKey,
                                    is_view ? c10::KernelFunction::makeFallthrough() : boxed_hook(),
                                    std::nullopt, nullptr, "tch-kernels"));
    }
  }

 private:
  struct Listener final : c10::OpRegistrationListener {
    explicit Listener(std::atomic<bool>& flag) : has_new_ops(flag) {}
    void onOperatorRegistered(const c10::OperatorHandle&) override { has_new_ops = true; }
    void onOperatorDeregistered(const c10::OperatorHandle&) override {}

    std::atomic<bool>& has_new_ops;
  };

  static c10::KernelFunction boxed_hook() {
    return c10::KernelFunction::makeFromBoxedFunction<&hook>();
  }
  void keep(c10::RegistrationHandleRAII handle) { handles_.push_back(std::move(handle)); }

  c10::Dispatcher& dispatcher_ = c10::Dispatcher::singleton();
  bool has_fallback_;
  std::atomic<bool> has_new_ops_ = true;
  std::mutex mutex_;
  std::unordered_set<c10::OperatorName> covered_;
  std::vector<c10::RegistrationHandleRAII> handles_;
};

}  // namespace

// Other threads may be running ops, but read no entry of the dispatcher's table for this key.
void register_hook() {
  // Never destroyed: other threads can run ops while the process exits.
  static auto* registration = new Registration;
  registration->cover_new_ops();
}

}  // namespace tchk::deferred
