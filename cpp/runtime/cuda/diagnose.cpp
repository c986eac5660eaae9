#include "cpp/runtime/cuda/gpu.h"
#include "cpp/runtime/devices.h"

namespace tchk::runtime {

bool is_tested(c10::Device device) {
  // As docs/installing.md lists it.
  return TCHK_LIBTORCH == 211 && CUDART_VERSION / 1000 == 13 &&
         gpu::attribute_of(device, cudaDevAttrComputeCapabilityMajor) == 9;
}

CudaFacts cuda_facts() {
  CudaFacts facts;
  cudaRuntimeGetVersion(&facts.runtime_version);
  cudaDriverGetVersion(&facts.driver_version);
  int count = 0;
  if (const cudaError_t error = cudaGetDeviceCount(&count); error != cudaSuccess) {
    cudaGetLastError();
    facts.failure = cudaGetErrorString(error);
    return facts;
  }
  for (int index = 0; index < count; ++index) {
    cudaDeviceProp gpu;
    C10_CUDA_CHECK(cudaGetDeviceProperties(&gpu, index));
    const c10::Device device(at::kCUDA, static_cast<c10::DeviceIndex>(index));
    // Trying the kernels on a GPU that is not in use would make a context there.
    const bool refuses_kernels =
        c10::cuda::hasPrimaryContext(device.index()) && !has_kernels(device);
    facts.gpus.push_back({gpu.name, gpu.major, gpu.minor, gpu.totalGlobalMem, refuses_kernels});
  }
  return facts;
}

}  // namespace tchk::runtime
