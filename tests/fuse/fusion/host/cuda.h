// As much of CUDA as the fused kernels use, for the host's compiler.
#pragma once

#include <assert.h>
#include <math.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

#define __device__
#define __global__ static
#define __constant__ static
#define __shared__ static thread_local
#define __forceinline__ inline
#define __launch_bounds__(...)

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
inline void atomicAdd(float* sum, float term) { *sum += term; }
inline float rsqrtf(float x) { return 1 / sqrtf(x); }

// Only templates that no fused kernel uses call these.
uint32_t __funnelshift_lc(uint32_t, uint32_t, uint32_t);
int max(int, int);
void __stcs(uint4*, uint4);

// Threads that work together are coroutines. All of a block's reach the same barriers and shuffles,
// so at each one they take a turn.
static thread_local ucontext_t scheduler, coroutines[1024];
static thread_local uint32_t offered[1024];

inline void __syncthreads() { swapcontext(&coroutines[threadIdx.x], &scheduler); }
inline void __syncwarp() { __syncthreads(); }
inline uint32_t __shfl_sync(uint32_t, uint32_t own, uint32_t lane) {
  offered[threadIdx.x] = own;
  __syncthreads();
  const uint32_t taken = offered[threadIdx.x / 32 * 32 + lane % 32];
  __syncthreads();
  return taken;
}

// Backward, so that a kernel which relies on the threads' order goes wrong.
#define FOR_EACH(index, count) for (index.x = count; index.x-- > 0;)

template <class Body, void (*kernel)(Body)>
void launch_apart(const Body* body) {
  FOR_EACH(blockIdx, gridDim.x) FOR_EACH(threadIdx, blockDim.x) kernel(*body);
}

template <class Body, void (*kernel)(Body)>
void launch_together(const Body* body) {
  constexpr size_t kStack = 1 << 16;
  static thread_local const Body* argument;
  static thread_local uint32_t running;
  argument = body;
  char* const stacks = static_cast<char*>(malloc(blockDim.x * kStack));
  FOR_EACH(blockIdx, gridDim.x) {
    FOR_EACH(threadIdx, blockDim.x) {
      ucontext_t& own = coroutines[threadIdx.x];
      getcontext(&own);
      own.uc_stack = {stacks + threadIdx.x * kStack, 0, kStack};
      own.uc_link = &scheduler;
      makecontext(&own, +[] { kernel(*argument), --running; }, 0);
    }
    for (running = blockDim.x; running > 0;) {
      FOR_EACH(threadIdx, blockDim.x) swapcontext(&scheduler, &coroutines[threadIdx.x]);
    }
  }
  free(stacks);
}

// Defines the function that the engine calls in place of a launch.
#define DEFINE_LAUNCH(way, kernel)                                              \
  extern "C" void launch(const Body* body, uint32_t blocks, uint32_t threads) { \
    gridDim.x = blocks, blockDim.x = threads;                                   \
    launch_##way<Body, kernel>(body);                                           \
  }
