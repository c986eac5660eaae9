// What every kernel launcher takes and returns. No header under cuda/ that ends in .h needs the
// CUDA toolkit, so the layer above compiles without one.
#pragma once

#include <algorithm>
#include <cstddef>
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

// Declares a function that queues GPU work and returns a Status. A build with no CUDA compiles no
// .cu file, and gets a stand-in that nothing reaches.
#ifdef TCHK_NO_CUDA
#define TCHK_LAUNCHER(...) \
  inline Status __VA_ARGS__ { return {/*cudaErrorNoDevice*/ 100}; }
#else
#define TCHK_LAUNCHER(...) Status __VA_ARGS__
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
// The GPU's cache line, the unit in which it requests memory. An access that straddles two lines
// costs two requests.
constexpr int kGpuLineBytes = 128;
// The host's cache line. Host memory takes a write of less no faster than a whole one.
constexpr int kHostLineBytes = 64;
constexpr int kHostLineChunks = kHostLineBytes / kChunkBytes;
// Of one launch. Older GPUs and drivers take no more.
constexpr size_t kMostArgumentBytes = 4096;

// The bytes of one element, repeated to fill a chunk.
struct Pattern {
  bool operator!=(const Pattern& other) const { return !std::equal(words, words + 4, other.words); }

  uint32_t words[4] = {};
};

// Which operand of a copy, if any, lies in pinned host memory.
enum class HostSide { kNeither, kTarget, kSource };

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

TCHK_HOST_DEVICE uintptr_t address_of(const void* pointer) {
  return reinterpret_cast<uintptr_t>(pointer);
}

// The largest power of two, up to `most`, that divides every address and size ORed into `combined`.
TCHK_HOST_DEVICE int alignment_of(uint64_t combined, int most) {
  combined |= most;
  return static_cast<int>(combined & (~combined + 1));
}

TCHK_HOST_DEVICE int widest_access(uint64_t combined) {
  return alignment_of(combined, kChunkBytes);
}

// The properties of a GPU that plans depend on.
struct Gpu {
  int multiprocessors = 1;
  // The next two are for each multiprocessor.
  int resident_threads = 1024;
  int shared_bytes = 0;
  // Shared memory that CUDA takes for itself from each block.
  int reserved_shared_bytes = 0;
  // Of its compute capability.
  int major = 0;
};

#ifdef TCHK_NO_CUDA
inline Gpu current_gpu() { return {}; }
#else
Gpu current_gpu();
#endif

// Succeeds if this build holds code that the current device can run.
TCHK_LAUNCHER(probe_device_code());
// By the copy engine, in either direction or within the GPU.
TCHK_LAUNCHER(copy_bytes(void* target, const void* source, size_t bytes, Stream stream));

}  // namespace tchk::kernels
