#include "cpp/deferred/scope.h"

#include "cpp/deferred/hook.h"
#include "cpp/runtime/devices.h"
#include "cpp/runtime/observer.h"
#include "cpp/runtime/stream.h"

namespace tchk::deferred {
namespace {

// Null once the thread is ending. Its other destructors can still call `fuse` then.
Cache* threads_cache() {
  thread_local bool is_gone = false;
  struct Owner {
    ~Owner() { is_gone = true; }
    Cache cache;
  };
  if (is_gone) return nullptr;
  thread_local Owner owner;
  return &owner.cache;
}

}  // namespace

Scope::Scope(Cache* cache) {
  const bool has_device = deferred_device_type == at::kCPU || runtime::is_available();
  if (!has_device || Recorder::current()) return;
  if (cache == nullptr) cache = threads_cache();
  if (cache == nullptr || !cache->payoff.records_next_call()) return;
  register_hook();
  recording_.emplace(*cache);
}

Scope::Recording::Recording(Cache& cache) : recorder(cache) {
  // The watch on other threads would double the cost of this one's ops. But a profile needs the
  // callbacks, and so does a capture that this thread may be working for.
  if (!at::hasThreadLocalCallbacks() && !Observation::is_under_way()) callbacks.emplace(false);
}

void Scope::end() {
  flush({Reason::kEnd});
  modes_.keep_changes();
}

Pause::Pause(Cause cause, TensorPtrs operands) {
  if (Recorder::current()) {
    flush(cause);
    callbacks_.emplace(true);
    activation_.emplace(nullptr);
  }
  for (const Tensor* t : operands) settle(*t, /*is_written=*/true, nullptr);
  // The call may wait, or record an event.
  const auto on_gpu = std::find_if(operands.begin(), operands.end(),
                                   [](const Tensor* t) { return t->defined() && t->is_cuda(); });
  if (on_gpu != operands.end()) settle_stream((*on_gpu)->device());
}

void flush(Cause cause) {
  if (Recorder* recorder = Recorder::current()) recorder->end_round(cause);
}

void flush_all(Cause cause, std::optional<c10::Stream> stream) {
  flush(cause);
  Queue::flush_all(cause, stream);
}

}  // namespace tchk::deferred
