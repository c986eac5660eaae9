#include "cuda/core/gpu.h"

#include <mutex>

#include "cuda/core/launch.cuh"

namespace tchk::kernels {
namespace {

__global__ void do_nothing() {}

}  // namespace

Gpu current_gpu() {
  // libtorch numbers its devices with a signed byte.
  constexpr int kMaxGpus = 128;
  static std::once_flag asked[kMaxGpus];
  static Gpu gpus[kMaxGpus];
  // After an error here, the launch that follows reports it.
  int device = 0;
  cudaGetDevice(&device);
  Gpu& gpu = gpus[device];
  std::call_once(asked[device], [&] {
    cudaDeviceGetAttribute(&gpu.multiprocessors, cudaDevAttrMultiProcessorCount, device);
    cudaDeviceGetAttribute(&gpu.resident_threads, cudaDevAttrMaxThreadsPerMultiProcessor, device);
    cudaDeviceGetAttribute(&gpu.shared_bytes, cudaDevAttrMaxSharedMemoryPerMultiprocessor, device);
    cudaDeviceGetAttribute(&gpu.reserved_shared_bytes, cudaDevAttrReservedSharedMemoryPerBlock,
                           device);
    cudaDeviceGetAttribute(&gpu.major, cudaDevAttrComputeCapabilityMajor, device);
  });
  return gpu;
}

Status probe_device_code() {
  cudaFuncAttributes attributes;
  const cudaError_t error = cudaFuncGetAttributes(&attributes, do_nothing);
  // Left in place, the failure would be reported by libtorch's next launch.
  if (error != cudaSuccess) cudaGetLastError();
  return {error};
}

}  // namespace tchk::kernels
