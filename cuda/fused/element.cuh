// An element in a register, with a type for each dtype. It reads as the number that aten computes
// with. `of` makes one from any number or element, as a cast in aten does. `from_bits` and `bits`
// only move it, and so keep a NaN's payload.
#pragma once

#include "cuda/device/convert.cuh"

namespace tchk::fused {

using namespace kernels;

// Zero, though the compiler cannot know that. A result that has been ORed with it stays a number of
// its own, where a product would otherwise be contracted into the next op's sum. An XOR would not
// do, since that of the next op could cancel it. It is signed, so that it covers 64 bits too.
__constant__ int32_t unknown_zero = 0;

struct Bf16;

struct F32 {
  using Stored = uint32_t;
  static __device__ F32 from_bits(Stored bits) { return {F32Codec::decode(bits)}; }
  static __device__ F32 of(F32 same) { return same; }
  static __device__ F32 of(Bf16 exact);
  static __device__ F32 of(float x) { return from_bits(F32Codec::encode(x) | unknown_zero); }
  // For a step within a formula, which aten's own compiler was free to contract.
  static __device__ float round(float x) { return x; }
  __device__ Stored bits() const { return F32Codec::encode(value); }
  __device__ operator float() const { return value; }

  float value;
};

// It is held as the f32 that starts with its bits, which spares each op a shift.
struct Bf16 {
  using Stored = uint16_t;
  static __device__ Bf16 from_bits(Stored bits) { return {Bf16Codec::decode(bits)}; }
  static __device__ Bf16 of(Bf16 same) { return same; }
  static __device__ Bf16 of(float x) { return {round(x)}; }
  static __device__ float round(float x) { return Bf16Codec::round(x); }
  __device__ Stored bits() const { return F32Codec::encode(value) >> 16; }
  __device__ operator float() const { return value; }

  float value;
};

__device__ inline F32 F32::of(Bf16 exact) { return {exact.value}; }

struct F16 {
  using Stored = uint16_t;
  static __device__ F16 from_bits(Stored bits) { return {bits}; }
  static __device__ F16 of(F16 same) { return same; }
  static __device__ F16 of(float x) { return {F16Codec::encode(x)}; }
  static __device__ float round(float x) { return of(x); }
  __device__ Stored bits() const { return value; }
  __device__ operator float() const { return F16Codec::decode(value); }

  Stored value;
};

template <class A, class B>
__device__ A sum(A a, B b) {
  return A::of(__fadd_rn(a, b));
}

template <class A, class B>
__device__ A product(A a, B b) {
  return A::of(__fmul_rn(a, b));
}

// Of two 16-bit floats, those round to the same bits if they round only once. That spares the
// conversions, which would limit a long chain's speed.
#if __CUDA_ARCH__ >= 800
__device__ inline Bf16 multiply_add(Bf16 a, Bf16 b, Bf16 c) {
  uint32_t pair;
  asm("fma.rn.bf16x2 %0, %1, %2, %3;"
      : "=r"(pair)
      : "r"(F32Codec::encode(a)), "r"(F32Codec::encode(b)), "r"(F32Codec::encode(c)));
  return {F32Codec::decode(pair)};
}
__device__ inline Bf16 sum(Bf16 a, Bf16 b) { return multiply_add(a, {1}, b); }
__device__ inline Bf16 product(Bf16 a, Bf16 b) {
  // ptxas would build a -0 that it can see anew for each product.
  return multiply_add(a, b, {F32::of(-0.f)});
}

__device__ inline F16 sum(F16 a, F16 b) {
  asm("add.rn.f16 %0, %0, %1;" : "+h"(a.value) : "h"(b.value));
  return a;
}
__device__ inline F16 product(F16 a, F16 b) {
  asm("mul.rn.f16 %0, %0, %1;" : "+h"(a.value) : "h"(b.value));
  return a;
}
#endif

// Any byte but 0 is true.
struct Bool {
  using Stored = uint8_t;
  static __device__ Bool from_bits(Stored bits) { return {bits}; }
  static __device__ Bool of(Bool same) { return same; }
  static __device__ Bool of(bool truth) { return {truth}; }
  __device__ Stored bits() const { return value; }
  __device__ operator bool() const { return value != 0; }

  Stored value;
};

// `Via` is what a float is converted to first, which decides how it wraps around.
template <class Number, class Via = Number>
struct Integer {
  using Stored = Bits<sizeof(Number)>;
  static __device__ Integer from_bits(Stored bits) {
    if constexpr (sizeof(Number) == 8) {
      return {I64Codec::decode(bits)};
    } else {
      return {static_cast<Number>(bits)};
    }
  }
  template <class Any>
  static __device__ Integer of(Any x) {
    // Otherwise ptxas 13.0 tells the next op that `neg` and `abs` of the least number are positive.
    return {static_cast<Number>(static_cast<Via>(x) | unknown_zero)};
  }
  __device__ Stored bits() const {
    if constexpr (sizeof(Number) == 8) {
      return I64Codec::encode(value);
    } else {
      return static_cast<Stored>(value);
    }
  }
  __device__ operator Number() const { return value; }

  Number value;
};

using U8 = Integer<uint8_t, int64_t>;
using I8 = Integer<signed char>;
using I16 = Integer<short>;
using I32 = Integer<int32_t>;
using I64 = Integer<int64_t>;

// Integers compute as these. A signed overflow is undefined, and the compiler would make use of
// that in the next op.
__device__ inline uint64_t wrapping(int64_t x) { return x; }

}  // namespace tchk::fused
