// The scope of one call of an op, whether it came from Rust or from the dispatcher.
//
// There is one rule for nesting. While a call is open, every aten op that its thread runs goes
// straight to aten's own kernel and is not counted. That holds for the ops that our code calls, and
// for those that aten calls once we have declined.
#pragma once

#include <ATen/record_function.h>

#include "cpp/core/counters.h"

namespace tchk {

// Sets whether this thread's aten ops count as nested, until it is destroyed.
class Nesting {
 public:
  explicit Nesting(bool is_nested);
  ~Nesting();
  Nesting(const Nesting&) = delete;
  Nesting& operator=(const Nesting&) = delete;

  static bool is_nested();

 private:
  bool was_nested_;
};

// What a profile says about a call, beside its times. src/profile/trace.rs reads the marks.
enum class Mark { kServed, kWaits, kCrossesPcie };

// Opens a call. It shows the op to libtorch's profiler, and its operands to a graph that is being
// captured.
class Call {
 public:
  Call(Op& op, TensorPtrs operands);
  ~Call();
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;

  // These two concern the innermost call that is open on this thread.
  static void count(std::optional<Decline> reason);
  static void mark(Mark mark);

 private:
  Op& op_;
  Call* outer_;
  Nesting nesting_{true};
  at::RecordFunction record_{at::RecordScope::FUNCTION};
};

// Counts the open call as served or declined, and passes its outcome on.
template <class T>
Outcome<T> counted(Outcome<T> outcome) {
  Call::count(outcome ? std::nullopt : std::optional(outcome.reason()));
  return outcome;
}

inline void count_as_served() { Call::count(std::nullopt); }

}  // namespace tchk
