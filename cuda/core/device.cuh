// Helpers that every kernel shares: elements as plain bits, warp sums and launch statuses.
#pragma once

#include <cuda_runtime.h>

#include <algorithm>
#include <type_traits>

#include "cuda/core/launch.h"
#include "cuda/core/tuning.h"

namespace tchk::kernels {

constexpr uint32_t kAllLanes = 0xffffffffu;

// The threads that one multiprocessor can hold.
#if __CUDA_ARCH__ == 750
constexpr int kMostResidentThreads = 1024;
#elif __CUDA_ARCH__ == 800 || __CUDA_ARCH__ == 900 || __CUDA_ARCH__ == 1000 || __CUDA_ARCH__ == 1030
constexpr int kMostResidentThreads = 2048;
#else
constexpr int kMostResidentThreads = 1536;
#endif

inline Status launched() { return {cudaGetLastError()}; }

// In a graph a launch costs the CPU nothing, so the latency on the GPU decides.
inline bool is_capturing(Stream stream) {
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  // The default stream cannot capture. After an error here, the launch reports it.
  if (stream != nullptr) cudaStreamIsCapturing(stream, &status);
  return status != cudaStreamCaptureStatusNone;
}

// Saturates, so that a grid that is too large fails to launch.
inline unsigned blocks_for(int64_t items, int64_t per_block) {
  return static_cast<unsigned>(std::min<int64_t>(ceil_div(items, per_block), UINT32_MAX));
}

// A thread's positions lie `Threads` apart, from `first`, which is below `numel`. Past the end it
// takes `first` again, so that no access needs a test.
template <int Threads, int Count>
__device__ __forceinline__ void spread_positions(uint32_t first, uint32_t numel,
                                                 uint32_t (&positions)[Count]) {
#pragma unroll
  for (int k = 0; k < Count; ++k) {
    positions[k] = first + k * Threads < numel ? first + k * Threads : first;
  }
}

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

// The same on the host, for a width that is one of these.
template <int First, int... Rest, class Visit>
auto with_bits_among(int width, const Visit& visit) {
  if constexpr (sizeof...(Rest) > 0) {
    if (width != First) return with_bits_among<Rest...>(width, visit);
  }
  return visit(Bits<First>{});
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

// Stores a word that the host may be polling. A plain store need not reach it before the kernel
// ends.
__device__ __forceinline__ void publish(int64_t* word, int64_t value) {
  asm volatile("st.relaxed.sys.b64 [%0], %1;" ::"l"(word), "l"(value) : "memory");
}

__device__ __forceinline__ int lane_id() { return threadIdx.x % kWarpSize; }
__device__ __forceinline__ int warp_id() { return threadIdx.x / kWarpSize; }

// The sum of `value` over this lane and those below it.
__device__ __forceinline__ int warp_prefix_sum(int value) {
#pragma unroll
  for (int distance = 1; distance < kWarpSize; distance *= 2) {
    const int below = __shfl_up_sync(kAllLanes, value, distance);
    if (lane_id() >= distance) value += below;
  }
  return value;
}

template <class T>
__device__ __forceinline__ T warp_sum(T value) {
#pragma unroll
  for (int distance = 1; distance < kWarpSize; distance *= 2) {
    value += __shfl_xor_sync(kAllLanes, value, distance);
  }
  return value;
}

#if __CUDA_ARCH__ >= 800
__device__ __forceinline__ int warp_sum(int value) { return __reduce_add_sync(kAllLanes, value); }
#endif

struct BlockSums {
  // The sum of the values that come before the caller's.
  int before;
  int total;
};

// Adds up one value per warp. Every thread of the block calls it, and a barrier must separate
// two calls.
__device__ __forceinline__ BlockSums sum_over_warps(int warp_total) {
  __shared__ int totals[kWarpSize];
  if (lane_id() == 0) totals[warp_id()] = warp_total;
  __syncthreads();
  const int warps = blockDim.x / kWarpSize;
  const int through = warp_prefix_sum(lane_id() < warps ? totals[lane_id()] : 0);
  return {__shfl_sync(kAllLanes, through, warp_id()) - warp_total,
          __shfl_sync(kAllLanes, through, kWarpSize - 1)};
}

// The same with one value per thread.
__device__ __forceinline__ BlockSums sum_over_threads(int value) {
  const int through = warp_prefix_sum(value);
  const BlockSums warps = sum_over_warps(__shfl_sync(kAllLanes, through, kWarpSize - 1));
  return {warps.before + through - value, warps.total};
}

}  // namespace tchk::kernels
