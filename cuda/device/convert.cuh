// Conversions between dtypes, by the same instructions as aten's, so that NaN and overflow come out
// alike.
#pragma once

#include "cuda/device/bits.cuh"
#include "cuda/device/dtype.h"

namespace tchk::kernels {

// Each codec reads its dtype's bits as a C++ number, and stores any such number.

struct BoolCodec {
  static __device__ __forceinline__ int decode(uint8_t bits) { return bits != 0; }
  template <class Number>
  static __device__ __forceinline__ uint8_t encode(Number number) {
    return number != 0;
  }
};

struct U8Codec {
  static __device__ __forceinline__ int decode(uint8_t bits) { return bits; }
  // By way of 64 bits, so that a negative float wraps around.
  template <class Number>
  static __device__ __forceinline__ uint8_t encode(Number number) {
    return static_cast<uint8_t>(static_cast<int64_t>(number));
  }
};

struct F16Codec {
  static __device__ __forceinline__ float decode(uint16_t bits) {
    float number;
    asm("cvt.f32.f16 %0, %1;" : "=f"(number) : "h"(bits));
    return number;
  }
  static __device__ __forceinline__ uint16_t encode(float number) {
    uint16_t bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(number));
    return bits;
  }
};

struct Bf16Codec {
  static __device__ __forceinline__ float decode(uint16_t bits) {
    return __uint_as_float(uint32_t{bits} << 16);
  }
  static __device__ __forceinline__ uint16_t encode(float number) {
#if __CUDA_ARCH__ >= 800
    uint16_t bits;
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(number));
    return bits;
#else
    // As that instruction does it, since this code can run on newer GPUs too.
    const uint32_t wide = __float_as_uint(number);
    return number != number ? 0x7fff : (wide + 0x7fff + (wide >> 16 & 1)) >> 16;
#endif
  }
  // Encodes and decodes. The instruction for a pair does both, given a zero for the lower half.
  static __device__ __forceinline__ float round(float number) {
#if __CUDA_ARCH__ >= 800
    uint32_t bits;
    asm("cvt.rn.bf16x2.f32 %0, %1, 0f00000000;" : "=r"(bits) : "f"(number));
    return __uint_as_float(bits);
#else
    return decode(encode(number));
#endif
  }
};

struct F32Codec {
  static __device__ __forceinline__ float decode(uint32_t bits) { return __uint_as_float(bits); }
  static __device__ __forceinline__ uint32_t encode(float number) {
    return __float_as_uint(number);
  }
};

struct I32Codec {
  static __device__ __forceinline__ int32_t decode(uint32_t bits) { return bits; }
  static __device__ __forceinline__ uint32_t encode(int32_t number) { return number; }
};

struct I64Codec {
  static __device__ __forceinline__ int64_t decode(uint2 bits) {
    return uint64_t{bits.y} << 32 | bits.x;
  }
  static __device__ __forceinline__ uint2 encode(int64_t number) {
    return {static_cast<uint32_t>(number), static_cast<uint32_t>(number >> 32)};
  }
};

// Calls `visit` with the codec of a dtype whose bits are a T. Kernels are instantiated by width,
// and take this branch once for a whole vector.
template <class T, class Visit>
__device__ __forceinline__ auto with_codec(Dtype dtype, const Visit& visit) {
  if constexpr (sizeof(T) == 1) {
    return dtype == Dtype::kBool ? visit(BoolCodec()) : visit(U8Codec());
  } else if constexpr (sizeof(T) == 2) {
    return dtype == Dtype::kF16 ? visit(F16Codec()) : visit(Bf16Codec());
  } else if constexpr (sizeof(T) == 4) {
    return dtype == Dtype::kF32 ? visit(F32Codec()) : visit(I32Codec());
  } else {
    return visit(I64Codec());
  }
}

// The same where the dtype is known to be a float.
template <class T, class Visit>
__device__ __forceinline__ auto with_float_codec(Dtype dtype, const Visit& visit) {
  if constexpr (sizeof(T) == 2) {
    return with_codec<T>(dtype, visit);
  } else {
    return visit(F32Codec());
  }
}

}  // namespace tchk::kernels
