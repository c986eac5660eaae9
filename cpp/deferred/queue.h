// The ops that one scope has put off. Its own thread fills it, and any thread that needs what it
// holds may flush it.
#pragma once

#include <exception>
#include <map>
#include <mutex>
#include <thread>

#include "cpp/deferred/claims.h"
#include "cpp/deferred/parking.h"
#include "cpp/deferred/plan_cache.h"

namespace tchk::deferred {

// What has become of the ops. `FuseStats` in src/fuse/stats.rs describes each number.
struct Counts {
  uint64_t deferred = 0;
  uint64_t fused = 0;
  uint64_t replayed = 0;
  std::array<uint64_t, kReasons> ran_at_once = {};
  std::map<std::pair<std::string_view, Reason>, uint64_t> flushes;
};

// None is ever destroyed, so that other threads can look through all with no lock.
class Queue final : Producer {
 public:
  // An empty one for this thread, until its `release`.
  static Queue& acquire(PlanCache& plans);
  void release();

  // These are for its own thread. Once a flush has lost an op, they throw that flush's error.

  // Queues an op. Ops that run on another stream or under other settings are flushed first.
  // `is_full` is then asked whether to flush it too.
  c10::SmallVector<c10::IValue, 4> push(const Signature& signature, bool may_fuse,
                                        c10::ArrayRef<Operand> operands, c10::Stream stream,
                                        Settings settings,
                                        c10::function_ref<bool(const Plan&)> is_full);
  void flush(Cause cause);
  // The same for an op that is to run now. Values that the op does not need may stay parked.
  void make_way(Cause cause, const Invocation& call);
  // Whether its ops go into a graph that its thread is capturing.
  bool is_captured() const { return is_captured_; }
  std::string to_string();

  // These are for any thread. An error goes to the thread whose queue it is.

  // Flushes each queue but `own` that writes `storage`, or that reads it if `is_written()`. False
  // if the storage is lost.
  static bool settle(c10::StorageImpl& storage, c10::function_ref<bool()> is_written,
                     const Queue* own);
  // Flushes each queue but `own`, or each that holds ops for `stream`.
  static void flush_all(Cause cause, std::optional<c10::Stream> stream = std::nullopt,
                        const Queue* own = nullptr);
  static Counts totals();

 private:
  Queue() = default;

  void produce(Cause cause) override;
  // These need the lock.
  void require_whole() const;
  // All that it holds.
  void launch(Cause cause);
  // What has to come before an op with these operands, and all else that cannot be parked.
  void launch_for(c10::ArrayRef<Operand> operands, Cause cause);
  void launch_plan(Cause cause, bool may_park);
  void launch_sealed_plan(bool is_own_thread);
  void claim(const c10::StorageImpl* input, bool is_written);
  void lose_results();

  static std::atomic<Queue*> first_;
  Queue* next_ = nullptr;
  std::atomic<bool> is_acquired_ = true;
  // Other threads leave it alone then: a capture runs nothing that they could depend on.
  std::atomic<bool> is_captured_ = false;

  // Of the inputs of the plan and of the parked ops. Another thread finds a result's queue from its
  // storage.
  Claims reads_, writes_;
  // The hash of the plan's stream.
  std::atomic<uint64_t> stream_hint_ = 0;

  std::mutex mutex_;
  std::thread::id owner_;
  PlanCache* plans_ = nullptr;
  Plan plan_;
  Parking parking_;
  std::shared_ptr<void> watch_;
  std::exception_ptr failure_;
  Counts counts_;
};

}  // namespace tchk::deferred
