// Ops whose results the program holds but has not read. Rust keeps a `let` alive to the end of its
// block, so most never are. Their ops stay behind when a plan is launched, and rejoin a later plan
// only if something reads a result, writes an input, or flushes the whole queue.
#pragma once

#include "cpp/deferred/plan.h"

namespace tchk::deferred {

class Parking {
 public:
  // Copies sets of nodes from a sealed plan that is about to be launched. The plan then keeps what
  // they read, and does not deliver what they make.
  static std::vector<Plan> split_off(Plan& plan, const std::vector<std::vector<uint32_t>>& sets,
                                     Producer& producer, OnInput on_input);
  // Once that launch has succeeded.
  void add(std::vector<Plan> sets);

  bool is_empty() const { return sets_.empty(); }
  size_t size() const { return sets_.size(); }
  bool reads(const c10::StorageImpl* storage) const;
  // The program has waited for the GPU, and so may take these ops for done.
  void mark_overdue();

  // These move sets back to `plan`, and drop those whose results nobody holds any more.
  void wake_all(Plan& plan);
  // Those that have to come before a use of `operands`, that autograd may save, that have waited
  // long enough, or that now hold more memory than they save.
  void wake_for(c10::ArrayRef<Operand> operands, Plan& plan);

 private:
  void wake_if(Plan& plan, c10::function_ref<bool(const Plan&)> is_due);

  std::vector<Plan> sets_;
};

}  // namespace tchk::deferred
