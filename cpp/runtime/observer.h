// Watching the ops that a capture runs: aten's, ours, and calls of TorchScript functions.
#pragma once

#include <ATen/record_function.h>
#include <c10/util/FunctionRef.h>
#include <c10/util/string_view.h>

#include "cpp/runtime/invocation.h"

namespace tchk {

struct ObservedOp {
  ObservedOp(const at::RecordFunction& record, int outer_ops, int outer_scripts);

  const at::RecordFunction& record;
  // Null for a script and for one of our functions.
  const OpTraits* traits;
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
  // False for a view, a script, and an op that only calls others.
  bool touches_elements() const;
  // Such an op takes all of our optimizer's weights, and looks up their gradients itself.
  bool reads_gradients() const {
    return name() == "tch_kernels::Optimizer::step" || name() == "tch_kernels::Optimizer::clip";
  }

  // These two are for before the op runs. The first is empty if it has no traits.
  std::optional<Invocation> invocation() const;
  void for_each_input(c10::function_ref<void(const Tensor&)> visit) const;
  // This is for afterwards. Our functions show no outputs.
  void for_each_output(c10::function_ref<void(const Tensor&)> visit) const;
};

// Whether this thread is in a backward pass.
bool is_in_backward();

// It cannot stop an op: libtorch drops what its callbacks throw.
class Observer {
 public:
  virtual ~Observer() = default;
  virtual void before(const ObservedOp& op) = 0;
  virtual void after(const ObservedOp& op, bool has_thrown) = 0;
  // For the ops of all other threads.
  virtual void before_elsewhere(const ObservedOp& op) = 0;
  virtual void after_elsewhere(const ObservedOp& op) = 0;
};

// Shows an observer the ops of this thread while it lives, and follows its backward passes and
// scripts onto other threads. The process has one at a time.
class Observation {
 public:
  explicit Observation(Observer& observer);
  ~Observation();
  Observation(const Observation&) = delete;
  Observation& operator=(const Observation&) = delete;

  static bool is_under_way();

 private:
  at::CallbackHandle elsewhere_;
};

}  // namespace tchk
