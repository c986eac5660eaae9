// What the files that launch kernels share.
#pragma once

#include <cuda_runtime.h>

#include <algorithm>
#include <type_traits>

#include "cuda/core/launch.h"
#include "cuda/device/vector.cuh"
#include "cuda/device/warp.cuh"

namespace tchk::kernels {

// The threads that one multiprocessor can hold.
#if __CUDA_ARCH__ == 750
constexpr int kMaxResidentThreads = 1024;
#elif __CUDA_ARCH__ == 800 || __CUDA_ARCH__ == 900 || __CUDA_ARCH__ == 1000 || __CUDA_ARCH__ == 1030
constexpr int kMaxResidentThreads = 2048;
#else
constexpr int kMaxResidentThreads = 1536;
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

// As `with_bits`, on the host, for a width that is one of these.
template <int First, int... Rest, class Visit>
auto with_bits_among(int width, const Visit& visit) {
  if constexpr (sizeof...(Rest) > 0) {
    if (width != First) return with_bits_among<Rest...>(width, visit);
  }
  return visit(Bits<First>{});
}

// Stores a word that the host may be polling. A plain store need not reach it before the kernel
// ends.
__device__ __forceinline__ void publish(int64_t* word, int64_t value) {
  asm volatile("st.relaxed.sys.b64 [%0], %1;" ::"l"(word), "l"(value) : "memory");
}

}  // namespace tchk::kernels
