// Arithmetic on vectors of f32, with aten's bits.
#pragma once

#include "cuda/device/convert.cuh"
#include "cuda/device/operator.h"
#include "cuda/device/vector.cuh"

namespace tchk::kernels {

template <int Count>
using Floats = Vector<uint32_t, Count>;

template <class T, int Count>
__device__ __forceinline__ Floats<Count> widen(const Vector<T, Count>& vec, Dtype dtype) {
  return with_float_codec<T>(dtype, [&](auto codec) {
    return Floats<Count>::generate([&](int k) { return F32Codec::encode(codec.decode(vec[k])); });
  });
}

template <class T, int Count>
__device__ __forceinline__ Vector<T, Count> narrow(const Floats<Count>& vec, Dtype dtype) {
  return with_float_codec<T>(dtype, [&](auto codec) {
    return Vector<T, Count>::generate(
        [&](int k) { return codec.encode(F32Codec::decode(vec[k])); });
  });
}

// Gives `one` where the comparison holds, and else 0.
template <class T, int Count>
__device__ __forceinline__ Vector<T, Count> compare(Operator op, const Floats<Count>& left,
                                                    const Floats<Count>& right, T one) {
  const auto each = [&](const auto& holds) {
    return Vector<T, Count>::generate([&](int k) {
      return holds(F32Codec::decode(left[k]), F32Codec::decode(right[k])) ? one : T{};
    });
  };
  switch (op) {
    case Operator::kEq:
      return each([](float a, float b) { return a == b; });
    case Operator::kNe:
      return each([](float a, float b) { return a != b; });
    case Operator::kLt:
      return each([](float a, float b) { return a < b; });
    case Operator::kLe:
      return each([](float a, float b) { return a <= b; });
    case Operator::kGt:
      return each([](float a, float b) { return a > b; });
    default:
      return each([](float a, float b) { return a >= b; });
  }
}

// kAdd is a + alpha * b. The intrinsics keep the compiler from fusing or reordering anything.
template <int Count>
__device__ __forceinline__ Floats<Count> calculate(Operator op, float alpha,
                                                   const Floats<Count>& left,
                                                   const Floats<Count>& right) {
  const auto each = [&](const auto& apply) {
    return Floats<Count>::generate([&](int k) {
      return F32Codec::encode(apply(F32Codec::decode(left[k]), F32Codec::decode(right[k])));
    });
  };
  if (op == Operator::kAdd) {
    return each([&](float a, float b) { return __fmaf_rn(alpha, b, a); });
  }
  if (op == Operator::kMul) return each([](float a, float b) { return __fmul_rn(a, b); });
  if (op == Operator::kDiv) return each([](float a, float b) { return __fdiv_rn(a, b); });
  return compare<uint32_t>(op, left, right, F32Codec::encode(1));
}

}  // namespace tchk::kernels
