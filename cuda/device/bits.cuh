// Elements as plain bits, of any width up to a vector.
#pragma once

#include "cuda/device/memory.h"

namespace tchk::kernels {

template <int Width>
struct BitsOf;
// clang-format off
template <> struct BitsOf<1> { using type = uint8_t; };
template <> struct BitsOf<2> { using type = uint16_t; };
template <> struct BitsOf<4> { using type = uint32_t; };
template <> struct BitsOf<8> { using type = uint2; };
template <> struct BitsOf<16> { using type = uint4; };
// clang-format on

// A type that moves `Width` bytes in one access.
template <int Width>
using Bits = typename BitsOf<Width>::type;

// Calls `visit` with a value whose type is Bits<width>, on the host or the device.
#pragma nv_exec_check_disable
template <class Visit>
TCHK_HOST_DEVICE auto with_bits(int width, const Visit& visit) {
  switch (width) {
    case 1:
      return visit(Bits<1>{});
    case 2:
      return visit(Bits<2>{});
    case 4:
      return visit(Bits<4>{});
    case 8:
      return visit(Bits<8>{});
    default:
      return visit(Bits<16>{});
  }
}

// The first sizeof(T) bytes of these words.
template <class T>
__device__ __forceinline__ T from_words(const uint32_t* w) {
  if constexpr (sizeof(T) == 16) {
    return {w[0], w[1], w[2], w[3]};
  } else if constexpr (sizeof(T) == 8) {
    return {w[0], w[1]};
  } else {
    return static_cast<T>(w[0]);
  }
}

template <class T>
__device__ __forceinline__ T from_pattern(const Pattern& pattern) {
  return from_words<T>(pattern.words);
}

__device__ __forceinline__ uint2 operator^(uint2 a, uint2 b) { return {a.x ^ b.x, a.y ^ b.y}; }
__device__ __forceinline__ uint2 operator&(uint2 a, uint2 b) { return {a.x & b.x, a.y & b.y}; }
__device__ __forceinline__ uint4 operator^(uint4 a, uint4 b) {
  return {a.x ^ b.x, a.y ^ b.y, a.z ^ b.z, a.w ^ b.w};
}
__device__ __forceinline__ uint4 operator&(uint4 a, uint4 b) {
  return {a.x & b.x, a.y & b.y, a.z & b.z, a.w & b.w};
}

__device__ __forceinline__ bool any_bit(uint32_t a) { return a != 0; }
__device__ __forceinline__ bool any_bit(uint2 a) { return (a.x | a.y) != 0; }
__device__ __forceinline__ bool any_bit(uint4 a) { return (a.x | a.y | a.z | a.w) != 0; }

// Each byte of the result is 0x80 if that byte of `word` is non-zero, and else 0.
__device__ __forceinline__ uint32_t nonzero_tops(uint32_t word) {
  return (((word & 0x7f7f7f7fu) + 0x7f7f7f7fu) | word) & 0x80808080u;
}

// Bit i of the result says whether byte i of `word` is non-zero.
__device__ __forceinline__ uint32_t nonzero_bytes(uint32_t word) {
  // The product lines the four top bits up in bits 28 to 31.
  return nonzero_tops(word) * 0x00204081u >> 28;
}

}  // namespace tchk::kernels
