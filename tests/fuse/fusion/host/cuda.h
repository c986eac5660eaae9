// As much of CUDA as the fused kernels use, for the host's compiler.
#pragma once

#include <assert.h>
#include <math.h>
#include <stdint.h>

#define __device__
#define __global__ static
#define __constant__ static
#define __forceinline__ inline
#define __launch_bounds__(threads)

struct uint2 {
  uint32_t x, y;
};
struct uint4 {
  uint32_t x, y, z, w;
};
static thread_local uint2 threadIdx, blockIdx, blockDim, gridDim;

inline uint32_t __umulhi(uint32_t a, uint32_t b) { return uint64_t{a} * b >> 32; }
inline uint32_t __funnelshift_r(uint32_t low, uint32_t high, uint32_t shift) {
  return (uint64_t{high} << 32 | low) >> shift % 32;
}
inline float __fadd_rn(float a, float b) { return a + b; }
inline float __fmul_rn(float a, float b) { return a * b; }
inline float rsqrtf(float x) { return 1 / sqrtf(x); }

// Only templates that no fused kernel uses call these.
uint32_t __funnelshift_lc(uint32_t, uint32_t, uint32_t);
int max(int, int);
void __stcs(uint4*, uint4);

// Defines the function that the engine calls in place of a launch.
#define DEFINE_LAUNCH(kernel)                                                       \
  extern "C" void launch(const Body* body, uint32_t blocks, uint32_t threads) {     \
    gridDim.x = blocks, blockDim.x = threads;                                       \
    /* Backward, so that a kernel which relies on the threads' order goes wrong. */ \
    for (blockIdx.x = blocks; blockIdx.x-- > 0;) {                                  \
      for (threadIdx.x = threads; threadIdx.x-- > 0;) kernel(*body);                \
    }                                                                               \
  }
