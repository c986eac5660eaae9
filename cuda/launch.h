// What every kernel launcher takes and returns. No header under cuda/ that ends in .h needs the
// CUDA toolkit, so the layer above compiles without one.
#pragma once

#include <cstdint>

struct CUstream_st;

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

using Stream = CUstream_st*;

// A cudaError_t.
struct [[nodiscard]] Status {
  int code = 0;
  bool ok() const { return code == 0; }
};

constexpr int kWarpSize = 32;
// The widest load or store of one thread.
constexpr int kChunkBytes = 16;
// The least that GPU memory reads or writes. Writing part of one makes the cache read the rest.
constexpr int kSectorBytes = 32;
constexpr int kSectorChunks = kSectorBytes / kChunkBytes;
// The unit in which the GPU requests memory. Accesses that straddle it cost two requests.
constexpr int kLineBytes = 128;
// The host's cache line. Host memory takes a write of less no faster than a whole one.
constexpr int kHostLineBytes = 64;
constexpr int kHostLineChunks = kHostLineBytes / kChunkBytes;

// The bytes of one element, repeated to fill a chunk.
struct Pattern {
  uint32_t words[4] = {};
};

// Which operand of a copy, if any, lies in pinned host memory.
enum class HostSide { kNeither, kTarget, kSource };

TCHK_HOST_DEVICE constexpr int64_t ceil_div(int64_t n, int64_t d) { return (n + d - 1) / d; }
TCHK_HOST_DEVICE constexpr int64_t round_up(int64_t n, int64_t d) { return ceil_div(n, d) * d; }

// The smallest `bits` with 2^bits >= n.
inline int ceil_log2(uint64_t n) { return n <= 1 ? 0 : 64 - __builtin_clzll(n - 1); }

// The largest power of two, up to `most`, that divides every address and size ORed into `combined`.
TCHK_HOST_DEVICE int alignment_of(uint64_t combined, int most) {
  combined |= most;
  return static_cast<int>(combined & (~combined + 1));
}

TCHK_HOST_DEVICE int widest_access(uint64_t combined) {
  return alignment_of(combined, kChunkBytes);
}

// Succeeds if this build holds code that the current device can run.
Status probe_device_code();

}  // namespace tchk::kernels
