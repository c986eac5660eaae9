// Decides for each op of a scope whether it is queued or runs now.
#pragma once

#include "cpp/deferred/backward.h"
#include "cpp/deferred/payoff.h"
#include "cpp/deferred/queue.h"
#include "cpp/deferred/watch.h"

namespace tchk::deferred {

// What a thread, or a `Graphed`, remembers from one call to the next.
struct Cache {
  void clear() {
    signatures.clear();
    plans.clear();
    payoff = {};
  }

  // Spares each op a lock.
  ska::flat_hash_map<c10::OperatorHandle, const OpTraits*> traits;
  Signatures signatures;
  PlanCache plans;
  Payoff payoff;
};

class Recorder {
 public:
  explicit Recorder(Cache& cache);
  // Flushes, and drops any error.
  ~Recorder();
  Recorder(const Recorder&) = delete;
  Recorder& operator=(const Recorder&) = delete;

  // The one that gets this thread's ops, or null.
  static Recorder* current();

  // Makes `recorder` the current one while it lives, and switches the hook on unless that is null.
  class Activation {
   public:
    explicit Activation(Recorder* recorder);
    ~Activation();
    Activation(const Activation&) = delete;
    Activation& operator=(const Activation&) = delete;

   private:
    Recorder* outer_;
    bool had_hook_;
    Unwatched unwatched_;
  };

  // Replaces the op's arguments on the stack by its results.
  void record(const c10::OperatorHandle& op, c10::DispatchKeySet keys, torch::jit::Stack& stack);
  // Flushes, and begins a round.
  void end_round(Cause cause);
  Queue& queue() const { return queue_; }

 private:
  const OpTraits& traits_of(const c10::OperatorHandle& op);
  // Empty if the op has been queued, or has run.
  std::optional<Reason> try_to_defer(const Invocation& call, c10::DispatchKeySet keys,
                                     torch::jit::Stack& stack);
  bool make_key(const Invocation& call, c10::Stream stream, Settings settings);
  void run_and_learn(const Invocation& call, c10::DispatchKeySet keys, torch::jit::Stack& stack);
  bool is_full(const Plan& plan);
  void begin_round();

  Cache& cache_;
  Queue& queue_;
  Key key_;

  // While an op runs for the first time: whether any op inside it has waited.
  std::optional<bool> has_inner_wait_;
  BackwardPasses backward_;
  // The ops that were looked up, and those that had come in an earlier round.
  size_t lookups_ = 0, repeats_ = 0;
  size_t ops_in_round_ = 0;
  size_t plan_ops_ = limits::kFirstPlanOps;
  uint64_t least_hash_ = 0;
};

// Passes an op on to its kernel. The ops inside that are not caught.
void run_now(const Invocation& call, c10::DispatchKeySet keys, torch::jit::Stack& stack);

}  // namespace tchk::deferred
