// The kernel that the dispatcher calls for a row of the table. It sits below autograd and the rest,
// and sends each call to our function or to aten's own kernel.
#pragma once

#include <atomic>

#include "cpp/core/call.h"
#include "cpp/core/dispatcher.h"
#include "cpp/install/table.h"
#include "cpp/install/verify.h"

namespace tchk::install {

// The dispatcher reads its table without a lock, so that is written once and these do the rest.
struct Switches {
  std::atomic<bool> is_on = false;
  std::atomic<bool> verifies = false;
  std::array<std::atomic<bool>, kRowCount> is_chosen = {};
};
inline Switches switches;

template <size_t Row>
using AtenOpOf = typename std::tuple_element_t<Row, decltype(kRows)>::AtenOp;

template <size_t Row, class Signature = typename AtenOpOf<Row>::schema>
struct Route;

template <size_t Row, class Result, class... Args>
struct Route<Row, Result(Args...)> {
  using AtenOp = AtenOpOf<Row>;
  static constexpr auto kRow = std::get<Row>(kRows);

  static Result call(Args... args) {
    if (!switches.is_on || Nesting::is_nested() || !claims(args...)) return kRow.aten(args...);
    if (!switches.is_chosen[Row].load(std::memory_order_relaxed)) {
      // None of an op that is left out is ours, not even the ops that aten builds it from.
      const Nesting nested(true);
      return kRow.aten(args...);
    }

    const Operands operands(args...);
    const Call call(op(), operands.all());
    if (const Outcome<> plain = store_their_values(operands.all()); !plain) {
      Call::count(plain.reason());
    } else if (switches.verifies && can_verify(operands)) {
      // The trials work on copies, so the program's own call is still to be made.
      if (counted(verify(operands, args...))) ++op().verified;
    } else if (Outcome<Tensor> ours = counted(kRow.ours(args...))) {
      if constexpr (std::is_reference_v<Result>) {
        return *operands.target();
      } else {
        return ours.take();
      }
    }
    return kRow.aten(args...);
  }

 private:
  static Op& op() { return TCHK_OP(kRow.name); }

  static bool claims(Args... args) {
    const auto test = kRow.claims;
    return test == nullptr || test(args...);
  }

  static Outcome<> verify(const Operands& operands, Args... args) {
    return compare_trials(
        operands, [&](Shadow& shadow) { return kRow.ours(shadow(args)...); },
        [&](Shadow& shadow) -> Tensor { return kRow.aten(shadow(args)...); },
        [&] {
          return CallRecord{
              kRow.name, {AtenOp::name, AtenOp::overload_name}, {c10::IValue(args)...}};
        });
  }
};

}  // namespace tchk::install
