// An entry of the override table: an aten op, and our function that stands in for it under
// `install`.
#pragma once

#include <tuple>
#include <type_traits>

#include "cpp/core/outcome.h"

namespace tchk {

// An argument of aten's as our functions take it. A const tensor's elements can still be written.
template <class Arg>
using OurArg = std::conditional_t<std::is_same_v<Arg, Tensor&>, const Tensor&, Arg>;

template <class Signature>
struct OverrideOf;

template <class Result, class... Args>
struct OverrideOf<Result(Args...)> {
  using Ours = Outcome<Tensor> (*)(OurArg<Args>...);
  using Aten = Result (*)(Args...);
  using Test = bool (*)(OurArg<Args>...);

  constexpr OverrideOf(const char* name, Ours ours, Aten aten, Test claims = nullptr,
                       Test races = nullptr)
      : name(name), ours(ours), aten(aten), claims(claims), races(races) {}

  // What users call the op when they choose ops or read counts. Overloads share it.
  const char* name;
  Ours ours;
  // aten's own kernel, which the dispatcher no longer reaches. If this libtorch has none, it is
  // null and the entry is not registered.
  Aten aten;
  // For an op of which this entry covers one use only. Calls that no entry claims pass by as if
  // there were no override: they are not counted, and the ops that aten runs for them may still be
  // ours.
  Test claims;
  // Whether a call that `ours` serves writes an element twice, so that it has several right
  // results. Only verify mode asks, and it may wait for the answer.
  Test races;
};

// `AtenOp` is one of the structs in at::_ops, each of which describes one overload.
template <class AtenOp>
struct Override : OverrideOf<typename AtenOp::schema> {
  using OverrideOf<typename AtenOp::schema>::OverrideOf;
};

template <class Entries>
struct Family {
  const char* name;
  // A tuple of overrides.
  Entries entries;
};

template <class... Overrides>
constexpr auto family(const char* name, Overrides... entries) {
  return Family<std::tuple<Overrides...>>{name, {entries...}};
}

}  // namespace tchk
