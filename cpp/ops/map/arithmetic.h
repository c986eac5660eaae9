// Arithmetic and comparisons on floats.
#pragma once

#include "cpp/core/outcome.h"

namespace tchk {

// arithmetic.cpp relies on this order.
enum class Binary { kAdd, kSub, kMul, kDiv, kEq, kNe, kLt, kLe, kGt, kGe };

// What aten multiplies by to divide by a number. Empty if we cannot be sure of its bits.
std::optional<float> reciprocal_of(const at::Scalar& divisor);

// `out` is undefined for a new result. Only kAdd and kSub use `alpha`.
Outcome<Tensor> try_binary(Binary op, const Tensor& out, const Tensor& t, const Tensor& other,
                           const at::Scalar& alpha = 1);
Outcome<Tensor> try_binary(Binary op, const Tensor& out, const Tensor& t, const at::Scalar& other);
Outcome<Tensor> try_neg_out(const Tensor& t, const Tensor& out);

inline Outcome<Tensor> try_neg(const Tensor& t) { return try_neg_out(t, {}); }
inline Outcome<Tensor> try_neg_(const Tensor& t) { return try_neg_out(t, t); }

// The three forms of a binary op, with aten's arguments. `Rest` are those after the first.
template <Binary Op, class... Rest>
struct BinaryForms {
  static Outcome<Tensor> try_new(const Tensor& t, const Rest&... rest) {
    return try_binary(Op, {}, t, rest...);
  }
  static Outcome<Tensor> try_in_place(const Tensor& t, const Rest&... rest) {
    return try_binary(Op, t, t, rest...);
  }
  static Outcome<Tensor> try_out(const Tensor& t, const Rest&... rest, const Tensor& out) {
    return try_binary(Op, out, t, rest...);
  }
};

}  // namespace tchk
