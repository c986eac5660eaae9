// A row of the override table: an aten op, and our function that stands in for it under `install`.
#pragma once

#include <tuple>
#include <type_traits>

#include "cpp/core/outcome.h"

namespace tchk {

// An argument of aten's as our functions take it. A const tensor's elements can still be written.
template <class Arg>
using OurArg = std::conditional_t<std::is_same_v<Arg, Tensor&>, const Tensor&, Arg>;

// `AtenOp` is one of the structs in at::_ops, each of which describes one overload.
template <class AtenOp, class Signature = typename AtenOp::schema>
struct Override;

template <class Described, class Result, class... Args>
struct Override<Described, Result(Args...)> {
  using AtenOp = Described;

  // What users call the op when they choose ops or read counts. Overloads share it.
  const char* name;
  Outcome<Tensor> (*ours)(OurArg<Args>...);
  // aten's own kernel, which the dispatcher no longer reaches.
  Result (*aten)(Args...);
  // For an op of which we cover one use only. Other calls pass by as if there were no override:
  // they are not counted, and the ops that aten runs for them may still be ours.
  bool (*claims)(OurArg<Args>...) = nullptr;
};

template <class Rows>
struct Family {
  const char* name;
  // A tuple of overrides.
  Rows rows;
};

template <class... Overrides>
constexpr auto family(const char* name, Overrides... rows) {
  return Family<std::tuple<Overrides...>>{name, {rows...}};
}

}  // namespace tchk
