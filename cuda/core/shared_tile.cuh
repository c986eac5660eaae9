// A block's dynamic shared memory, and filling it without passing through registers.
#pragma once

#include <cuda_pipeline_primitives.h>

#include "cuda/core/launch.cuh"

namespace tchk::kernels {

__device__ __forceinline__ char* shared_tile() {
  extern __shared__ uint4 vectors[];
  return reinterpret_cast<char*>(vectors);
}

// Starts to copy the aligned vector at `input + input_byte` to the tile. Only the first `size`
// bytes from `input` on may be read, and the vector's ends may lie outside them.
__device__ __forceinline__ void start_fetch(uint32_t shared_byte, const char* input,
                                            int64_t input_byte, int64_t size) {
  char* shared = shared_tile() + shared_byte;
  if (input_byte >= 0 && input_byte + kVectorBytes <= size) {
    __pipeline_memcpy_async(shared, input + input_byte, kVectorBytes);
    return;
  }
#pragma unroll 1
  for (int k = 0; k < kVectorBytes; ++k) {
    if (input_byte + k >= 0 && input_byte + k < size) shared[k] = input[input_byte + k];
  }
}

// Every thread of the block calls it, and then sees what they all fetched.
__device__ __forceinline__ void finish_fetches() {
  __pipeline_commit();
  __pipeline_wait_prior(0);
  __syncthreads();
}

}  // namespace tchk::kernels
