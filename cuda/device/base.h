// Integers and macros for code that the host compiler, nvcc and NVRTC all compile. NVRTC has no
// standard library, so no file in this folder includes anything from outside it but <cstdint>. It
// needs `-default-device` for the lambdas.
#pragma once

#ifdef __CUDACC_RTC__
using uint8_t = unsigned char;
using uint16_t = unsigned short;
using int32_t = int;
using uint32_t = unsigned;
using int64_t = long long;
using uint64_t = unsigned long long;
using uintptr_t = uint64_t;
#else
#include <cstdint>
#endif

#ifdef __CUDACC__
#define TCHK_HOST_DEVICE __host__ __device__ __forceinline__
#else
#define TCHK_HOST_DEVICE inline
#endif

#ifdef __CUDA_ARCH__
#define TCHK_UNROLL _Pragma("unroll")
#define TCHK_NO_UNROLL _Pragma("unroll 1")
#else
#define TCHK_UNROLL
#define TCHK_NO_UNROLL
#endif

namespace tchk::kernels {

TCHK_HOST_DEVICE constexpr int64_t ceil_div(int64_t n, int64_t d) { return (n + d - 1) / d; }
TCHK_HOST_DEVICE constexpr int64_t round_up(int64_t n, int64_t d) { return ceil_div(n, d) * d; }

// The smallest `bits` with 2^bits >= n.
inline int ceil_log2(uint64_t n) {
#ifdef __GNUC__
  return n <= 1 ? 0 : 64 - __builtin_clzll(n - 1);
#else
  return n <= 1 ? 0 : 1 + ceil_log2(n - n / 2);
#endif
}

}  // namespace tchk::kernels
