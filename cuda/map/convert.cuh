// Conversions between dtypes, by the same steps as aten's, so that NaN and overflow come out alike.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "cuda/core/chunk.cuh"
#include "cuda/map/map.h"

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
    return __half2float(__ushort_as_half(bits));
  }
  static __device__ __forceinline__ uint16_t encode(float number) {
    return __half_as_ushort(__float2half(number));
  }
};

struct Bf16Codec {
  static __device__ __forceinline__ float decode(uint16_t bits) {
    return __uint_as_float(uint32_t{bits} << 16);
  }
  static __device__ __forceinline__ uint16_t encode(float number) {
    return __nv_bfloat16_raw(__float2bfloat16(number)).x;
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
// and take this branch once for a whole run.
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
