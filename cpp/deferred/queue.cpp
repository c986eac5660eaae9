#include "cpp/deferred/queue.h"

#include <c10/core/StreamGuard.h>
#include <c10/util/ScopeExit.h>

#include "cpp/core/call.h"
#include "cpp/deferred/launcher.h"
#include "cpp/deferred/watch.h"
#include "cpp/install/install.h"
#include "cpp/runtime/capture.h"
#include "cpp/runtime/stream.h"

namespace tchk::deferred {

std::atomic<Queue*> Queue::first_ = nullptr;

Queue& Queue::acquire(GraphCache& graphs) {
  Queue* queue = first_;
  while (queue && queue->is_acquired_.exchange(true)) queue = queue->next_;
  if (queue == nullptr) {
    queue = new Queue;
    queue->next_ = first_;
    while (!first_.compare_exchange_weak(queue->next_, queue)) continue;
  }
  const std::lock_guard lock(queue->mutex_);
  queue->owner_ = std::this_thread::get_id();
  queue->graphs_ = &graphs;
  return *queue;
}

void Queue::release() {
  {
    const std::lock_guard lock(mutex_);
    launch({Reason::kEnd});
    watch_.reset();
    failure_ = nullptr;
  }
  is_acquired_ = false;
}

c10::SmallVector<c10::IValue, 4> Queue::push(const Signature& signature,
                                             c10::ArrayRef<Operand> operands, c10::Stream stream,
                                             Settings settings,
                                             c10::function_ref<bool(const Plan&)> is_full) {
  const std::lock_guard lock(mutex_);
  if (stream != plan_.stream) launch({Reason::kStream, signature.op.name});
  if (settings != plan_.settings) launch({Reason::kSetting, signature.op.name});
  require_whole();
  if (!watch_) watch_ = watch_other_threads();
  plan_.stream = stream;
  stream_hint_.store(stream.hash(), std::memory_order_relaxed);
  plan_.settings = settings;
  auto results = plan_.append(signature, operands, *this, [&](auto* input, bool is_written) {
    (is_written ? writes_ : reads_).add(input);
  });
  ++counts_.deferred;
  if (is_full(plan_)) launch({Reason::kFull});
  require_whole();
  return results;
}

void Queue::flush(Cause cause) {
  const std::lock_guard lock(mutex_);
  launch(cause);
  require_whole();
}

void Queue::make_way(Cause cause) {
  const std::lock_guard lock(mutex_);
  launch(cause);
  require_whole();
  ++counts_.ran_at_once[static_cast<size_t>(cause.reason)];
}

std::string Queue::to_string() {
  const std::lock_guard lock(mutex_);
  return plan_.to_string();
}

void Queue::produce(Cause cause) {
  const std::lock_guard lock(mutex_);
  launch(cause);
}

bool Queue::settle(c10::StorageImpl& storage, c10::function_ref<bool()> is_written,
                   const Queue* own) {
  if (const PendingStorage* pending = PendingStorage::of(storage)) {
    Producer* producer = pending->producer();
    if (producer && producer == own) return true;
    if (producer) producer->produce({Reason::kOtherThread});
    if (pending->is_lost()) return false;
  }
  for (Queue* queue = first_; queue; queue = queue->next_) {
    if (queue == own) continue;
    if (!queue->writes_.may_have(&storage) && !(queue->reads_.may_have(&storage) && is_written())) {
      continue;
    }
    const std::lock_guard lock(queue->mutex_);
    const Buffer* input = queue->plan_.find_input(&storage);
    if (input && (!input->written.is_empty() || is_written()))
      queue->launch({Reason::kOtherThread});
  }
  return true;
}

void Queue::flush_all(Cause cause, std::optional<c10::Stream> stream) {
  for (Queue* queue = first_; queue; queue = queue->next_) {
    if (!queue->is_acquired_) continue;
    // A queue's lock can be held for as long as a launch takes, so it is spared where possible.
    if (stream && queue->stream_hint_ != stream->hash()) continue;
    const std::lock_guard lock(queue->mutex_);
    queue->launch(cause);
  }
}

Counts Queue::totals() {
  Counts all;
  for (Queue* queue = first_; queue; queue = queue->next_) {
    const std::lock_guard lock(queue->mutex_);
    const Counts& counts = queue->counts_;
    all.deferred += counts.deferred;
    all.replayed += counts.replayed;
    for (size_t i = 0; i < kReasons; ++i) all.ran_at_once[i] += counts.ran_at_once[i];
    for (const auto& [cause, flushes] : counts.flushes) all.flushes[cause] += flushes;
  }
  return all;
}

void Queue::require_whole() const {
  if (failure_) std::rethrow_exception(failure_);
}

void Queue::launch(Cause cause) {
  if (plan_.nodes.empty()) return;
  // Only now may other threads pass: all that the plan does to its inputs is on the stream.
  const auto start_anew = c10::make_scope_exit([&] {
    plan_.clear();
    reads_.clear();
    writes_.clear();
  });
  ++counts_.flushes[{cause.op, cause.reason}];

  const bool is_own_thread = std::this_thread::get_id() == owner_;
  const Unwatched unwatched;
  // Only this thread's own profile is to see these ops again.
  std::optional<at::DisableRecordFunctionGuard> unobserved;
  if (!is_own_thread || !at::hasThreadLocalCallbacks()) unobserved.emplace();
  const Call call(TCHK_OP("flush"), {});
  const Nesting routed(false);
  const install::Serving serving;

  try {
    const std::shared_ptr<void> relaxed = is_own_thread ? nullptr : runtime::relax_capture();
    const c10::StreamGuard stream(plan_.stream);
    plan_.seal();
    // A graph is bound to the libraries' state for its thread, and to the settings, which another
    // thread may have changed just as the first op came.
    if (is_own_thread && plan_.settings == current_settings() && graphs_->replay(plan_)) {
      counts_.replayed += plan_.nodes.size();
    } else {
      launch_one_by_one(plan_);
    }
  } catch (...) {
    lose_results();
    failure_ = std::current_exception();
  }
}

void Queue::lose_results() {
  for (const Buffer& buffer : plan_.buffers) {
    const auto storage = buffer.is_input() ? nullptr : buffer.pending->lock();
    PendingStorage* pending = storage ? PendingStorage::of(*storage) : nullptr;
    if (pending && pending->producer()) pending->lose(watch_);
  }
}

}  // namespace tchk::deferred
