// What every kernel launcher takes and returns. No header under cuda/ that ends in .h needs the
// CUDA toolkit, so the layer above compiles without one.
#pragma once

#include <cstddef>

#include "cuda/device/memory.h"

struct CUstream_st;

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

// Of one launch. Older GPUs and drivers take no more.
constexpr size_t kMaxArgumentBytes = 4096;

// Which operand of a copy, if any, lies in pinned host memory.
enum class HostSide { kNeither, kTarget, kSource };

// By the copy engine, in either direction or within the GPU.
TCHK_LAUNCHER(copy_bytes(void* target, const void* source, size_t bytes, Stream stream));

}  // namespace tchk::kernels
