// The kernel that the dispatcher calls for an overridden op. It sits below autograd and the rest,
// and sends each call to our function or to aten's own kernel.
#pragma once

#include "cpp/core/call.h"
#include "cpp/core/dispatcher.h"
#include "cpp/install/self_check.h"
#include "cpp/install/switches.h"
#include "cpp/install/verify.h"

namespace tchk::install {

// Ops with one signature share this code. A copy for each op would take twice as long to build.
template <class Signature>
class Route;

template <class Result, class... Args>
class Route<Result(Args...)> {
 public:
  struct Entry : OverrideOf<Result(Args...)> {
    size_t number;
    Op& op;
  };

  // At most one of the op's `entries` claims any call. More may be added until all are registered.
  Route(const c10::OperatorName& overload, const std::vector<Entry>& entries)
      : overload_(overload), entries_(entries), aten_(entries.front().aten) {}

  Result operator()(Args... args) const {
    if (const Choice* choice = switches.choice(); choice && !Nesting::is_nested()) {
      for (const Entry& entry : entries_) {
        if (entry.claims == nullptr || entry.claims(args...)) return call(*choice, entry, args...);
      }
    }
    return aten_(args...);
  }

 private:
  Result call(const Choice& choice, const Entry& entry, Args... args) const {
    SelfCheck* const check = SelfCheck::running();
    if (check ? !check->tries(entry.number)
              : !choice.is_chosen[entry.number].load(std::memory_order_relaxed)) {
      // None of an op that is left out is ours, not even the ops that aten builds it from.
      const Nesting nested(true);
      return aten_(args...);
    }

    const Operands operands(args...);
    const Call call(entry.op, operands.all());
    if (check) {
      Outcome<Tensor> ours = check->attempt(entry.number, [&] { return entry.ours(args...); });
      if (ours) return result_of(ours, operands);
    } else if (const Outcome<> plain = can_override(operands.all()); !plain) {
      Call::count(plain.reason());
    } else if (!SelfCheck::allows(choice, entry.number, operands.all())) {
      Call::count(Decline::kSelfCheck);
    } else if (choice.verifies && can_verify(operands)) {
      // The trials work on copies, so the program's own call is still to be made.
      if (Outcome<bool> agree = counted(verify(entry, operands, args...)); agree && agree.take()) {
        ++entry.op.verified;
      }
    } else if (Outcome<Tensor> ours = counted(entry.ours(args...))) {
      return result_of(ours, operands);
    }
    return aten_(args...);
  }

  static Result result_of(Outcome<Tensor>& ours, const Operands& operands) {
    if constexpr (std::is_reference_v<Result>) {
      return *operands.target();
    } else {
      return ours.take();
    }
  }

  Outcome<bool> verify(const Entry& entry, const Operands& operands, Args... args) const {
    return compare_trials(
        operands, [&](Shadow& shadow) { return entry.ours(shadow(args)...); },
        [&](Shadow& shadow) -> Tensor { return aten_(shadow(args)...); },
        [&] { return entry.races != nullptr && entry.races(args...); },
        [&] { return CallRecord{entry.name, overload_, {c10::IValue(args)...}}; });
  }

  c10::OperatorName overload_;
  const std::vector<Entry>& entries_;
  Result (*aten_)(Args...);
};

}  // namespace tchk::install
