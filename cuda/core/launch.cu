#include "cuda/core/launch.cuh"

namespace tchk::kernels {

Status copy_bytes(void* target, const void* source, size_t bytes, Stream stream) {
  return {cudaMemcpyAsync(target, source, bytes, cudaMemcpyDefault, stream)};
}

}  // namespace tchk::kernels
