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

Queue& Queue::acquire(PlanCache& plans) {
  Queue* queue = first_;
  while (queue && queue->is_acquired_.exchange(true)) queue = queue->next_;
  if (queue == nullptr) {
    queue = new Queue;
    queue->next_ = first_;
    while (!first_.compare_exchange_weak(queue->next_, queue)) continue;
  }
  const std::lock_guard lock(queue->mutex_);
  queue->owner_ = std::this_thread::get_id();
  queue->plans_ = &plans;
  queue->is_captured_ = runtime::is_thread_capturing();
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

c10::SmallVector<c10::IValue, 4> Queue::push(const Signature& signature, bool may_fuse,
                                             c10::ArrayRef<Operand> operands, c10::Stream stream,
                                             Settings settings,
                                             c10::function_ref<bool(const Plan&)> is_full) {
  const std::lock_guard lock(mutex_);
  if (stream != plan_.stream) launch({Reason::kStream, signature.op.name});
  if (settings != plan_.settings) launch({Reason::kSetting, signature.op.name});
  // Large ops and those that are worth a graph go in different plans. A matmul has to be in the
  // plan of the ops on its scores, which may be larger.
  const bool multiplies = may_fuse && signature.lowered->multiplies;
  const int64_t work = signature.work * (multiplies ? limits::kWorkOnScores : 1);
  if (!may_fuse && plan_.has_large_op) launch_for(operands, {Reason::kFull});
  if (work >= limits::kMinWorkOfLargeOp && plan_.has_unfusible_op) {
    plan_.leave_last_chain();
    launch_for({}, {Reason::kFull});
  }
  require_whole();
  parking_.wake_for(operands, plan_);
  if (!watch_) watch_ = watch_other_threads();
  plan_.stream = stream;
  stream_hint_.store(stream.hash(), std::memory_order_relaxed);
  plan_.settings = settings;
  auto results = plan_.append(signature, may_fuse, operands, *this,
                              [&](auto* input, bool is_written) { claim(input, is_written); });
  ++counts_.deferred;
  if (is_full(plan_)) launch_plan({Reason::kFull}, /*may_park=*/!may_fuse);
  require_whole();
  return results;
}

void Queue::flush(Cause cause) {
  const std::lock_guard lock(mutex_);
  launch(cause);
  require_whole();
}

void Queue::make_way(Cause cause, const Invocation& call) {
  const std::lock_guard lock(mutex_);
  // In other cases we do not know all that the op touches, or when.
  const Reason reason = cause.reason;
  const bool is_plain = reason == Reason::kFull || reason == Reason::kNew ||
                        reason == Reason::kWait || reason == Reason::kRandom;
  if (!plan_.nodes.empty() || !parking_.is_empty()) {
    const bool may_park =
        is_plain && !call.has_two_devices() && current_stream_of(*call.device()) == plan_.stream;
    may_park ? launch_for(call.operands(), cause) : launch(cause);
  }
  if (call.waits()) parking_.mark_overdue();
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
    if (queue == own || queue->is_captured_) continue;
    if (!queue->writes_.may_have(&storage) && !(queue->reads_.may_have(&storage) && is_written())) {
      continue;
    }
    const std::lock_guard lock(queue->mutex_);
    const Buffer* input = queue->plan_.find_input(&storage);
    const bool is_read = input || queue->parking_.reads(&storage);
    if ((input && !input->written.is_empty()) || (is_read && is_written()))
      queue->launch({Reason::kOtherThread});
  }
  return true;
}

void Queue::flush_all(Cause cause, std::optional<c10::Stream> stream, const Queue* own) {
  for (Queue* queue = first_; queue; queue = queue->next_) {
    if (queue == own || !queue->is_acquired_ || queue->is_captured_) continue;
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
    all.fused += counts.fused;
    all.replayed += counts.replayed;
    for (size_t i = 0; i < kReasons; ++i) all.ran_at_once[i] += counts.ran_at_once[i];
    for (const auto& [cause, flushes] : counts.flushes) all.flushes[cause] += flushes;
  }
  return all;
}

void Queue::require_whole() const {
  if (failure_) std::rethrow_exception(failure_);
}

void Queue::claim(const c10::StorageImpl* input, bool is_written) {
  (is_written ? writes_ : reads_).add(input);
}

void Queue::launch(Cause cause) {
  parking_.wake_all(plan_);
  launch_plan(cause, /*may_park=*/false);
}

void Queue::launch_for(c10::ArrayRef<Operand> operands, Cause cause) {
  parking_.wake_for(operands, plan_);
  for (const Operand& operand : operands) {
    const Tensor& t = *operand.tensor;
    Buffer* buffer =
        t.has_storage() ? plan_.find(*t.storage().unsafeGetStorageImpl(), *this) : nullptr;
    if (buffer == nullptr) continue;
    // A parked op would read it too late.
    if (operand.is_written) return launch(cause);
    buffer->is_needed = true;
  }
  launch_plan(cause, /*may_park=*/true);
}

void Queue::launch_plan(Cause cause, bool may_park) {
  // Only now may other threads pass: all that the plan does to its inputs is on the stream.
  const auto start_anew = c10::make_scope_exit([&] {
    plan_.clear();
    if (parking_.is_empty()) reads_.clear();
    writes_.clear();
  });
  if (plan_.nodes.empty()) return;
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
    plan_.seal(may_park && parking_.size() < limits::kMaxParkedSets);
    launch_sealed_plan(is_own_thread);
    // The program may rely on that wait to use the op's tensors on another stream.
    if (plan_.is_overdue && plan_.stream.device().is_cuda()) {
      runtime::check(runtime::synchronize(runtime::stream_of(plan_.stream.device())));
    }
  } catch (...) {
    lose_results();
    failure_ = std::current_exception();
  }
}

void Queue::launch_sealed_plan(bool is_own_thread) {
  // A graph is bound to the libraries' state for its thread, and to the settings, which another
  // thread may have changed just as the first op came.
  if (!is_own_thread || plan_.settings != current_settings())
    return launch_one_by_one(plan_, Steps::of(plan_));
  std::vector<Plan> parked;
  const auto [fused_nodes, is_replay] = plans_->launch(plan_, is_captured_, [&](const auto& sets) {
    parked =
        Parking::split_off(plan_, sets, *this, [&](auto* input, bool) { claim(input, false); });
  });
  parking_.add(std::move(parked));
  counts_.fused += fused_nodes;
  counts_.replayed += is_replay ? plan_.nodes.size() : 0;
}

void Queue::lose_results() {
  for (const Buffer& buffer : plan_.buffers) {
    const auto storage = buffer.is_input() ? nullptr : buffer.pending->lock();
    PendingStorage* pending = storage ? PendingStorage::of(*storage) : nullptr;
    if (pending && pending->producer()) pending->lose(watch_);
  }
}

}  // namespace tchk::deferred
