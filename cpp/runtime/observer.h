// Watching the ops that a thread runs: aten's, ours, and calls of TorchScript functions.
#pragma once

#include <ATen/record_function.h>
#include <c10/util/FunctionRef.h>
#include <c10/util/string_view.h>

#include "cpp/runtime/tensor.h"

namespace tchk {

struct ObservedOp {
  const at::RecordFunction& record;
  // How many calls of each kind it is inside.
  int outer_ops;
  int outer_scripts;

  // Without the overload: "aten::add_".
  std::string_view name() const { return record.name(); }
  bool is_script() const { return record.scope() == at::RecordScope::TORCHSCRIPT_FUNCTION; }
  // Whether the program itself, or autograd, called it.
  bool is_outermost() const { return outer_ops + outer_scripts == 0; }
  // Such an op touches no memory. An optimizer calls it on each gradient that it drops.
  bool only_detaches() const { return name() == "aten::detach_"; }
  // Such an op takes all of our optimizer's weights, and looks up their gradients itself.
  bool reads_gradients() const {
    return name() == "tch_kernels::Optimizer::step" || name() == "tch_kernels::Optimizer::clip";
  }

  // Inputs can be had only before the op runs, and outputs only after. Ours show no outputs.
  void for_each_input(c10::function_ref<void(const Tensor&)> visit) const;
  void for_each_output(c10::function_ref<void(const Tensor&)> visit) const;
};

// Visits `value`, or the parts of it if it is a list, a module or the like.
void for_each_leaf(const c10::IValue& value, c10::function_ref<void(const c10::IValue&)> visit);
// Whether the op can draw random numbers itself. One like `lstm`, which only calls such ops, does
// not count: it may hold a lock meanwhile, and so must not wait for its turn before that.
bool is_random(const at::RecordFunction& op);
// Whether it did so on the CPU. This is for after it has run.
bool drew_on_cpu(const ObservedOp& op);
// Whether this thread is in a backward pass.
bool is_in_backward();

// It cannot stop an op: libtorch drops what its callbacks throw.
class Observer {
 public:
  virtual ~Observer() = default;
  virtual void before(const ObservedOp& op) = 0;
  virtual void after(const ObservedOp& op, bool has_thrown) = 0;
  // `stream` has been made to wait for an event. Only a ThreadObserver's is told.
  virtual void note_wait(uintptr_t /*stream*/) {}
};

// Shows an observer the ops of this thread, while it lives. A thread has one at a time.
class ThreadObserver {
 public:
  explicit ThreadObserver(Observer& observer);
  ~ThreadObserver();
  ThreadObserver(const ThreadObserver&) = delete;
  ThreadObserver& operator=(const ThreadObserver&) = delete;

  static Observer* current();

 private:
  at::CallbackHandle callback_;
};

// The same, but it also follows the thread's backward passes and scripts onto other threads. The
// process has one at a time.
class FollowingObserver {
 public:
  explicit FollowingObserver(Observer& observer);
  ~FollowingObserver();
  FollowingObserver(const FollowingObserver&) = delete;
  FollowingObserver& operator=(const FollowingObserver&) = delete;

 private:
  at::CallbackHandle callback_;
};

}  // namespace tchk
