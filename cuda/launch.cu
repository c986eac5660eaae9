#include "cuda/device.cuh"

namespace tchk::kernels {
namespace {

__global__ void do_nothing() {}

}  // namespace

Status probe_device_code() {
  cudaFuncAttributes attributes;
  const cudaError_t error = cudaFuncGetAttributes(&attributes, do_nothing);
  // Left in place, the failure would be reported by libtorch's next launch.
  if (error != cudaSuccess) cudaGetLastError();
  return {error};
}

}  // namespace tchk::kernels
