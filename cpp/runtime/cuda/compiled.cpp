#include "cpp/runtime/compiled.h"

#include <cuda.h>

#include <string_view>

#include "cpp/runtime/cuda/contexts.h"
#include "cpp/runtime/cuda/gpu.h"

// The runtime can load a kernel only from CUDA 12.8 on.
#define TCHK_CALL_DRIVER(function, ...)                                             \
  [&] {                                                                             \
    static auto* const found = gpu::driver_function<decltype(function)>(#function); \
    return found ? found(__VA_ARGS__) : CUDA_ERROR_NOT_SUPPORTED;                   \
  }()

namespace tchk::runtime {
namespace {

// The driver and the runtime number their errors alike.
void check_driver(CUresult result) { check({static_cast<int>(result)}); }

}  // namespace

std::string libtorch_folder() {
  Dl_info library = {};
  if (dladdr(dlsym(RTLD_DEFAULT, "_ZN2at13globalContextEv"), &library) == 0) return {};
  const std::string_view path = library.dli_fname;
  return std::string(path.substr(0, path.rfind('/')));
}

GpuTraits traits_of(c10::Device device) {
  const auto get = [&](cudaDeviceAttr attribute) { return gpu::attribute_of(device, attribute); };
  return {10 * get(cudaDevAttrComputeCapabilityMajor) + get(cudaDevAttrComputeCapabilityMinor),
          get(cudaDevAttrMultiProcessorCount), get(cudaDevAttrMaxThreadsPerMultiProcessor),
          get(cudaDevAttrMaxSharedMemoryPerBlockOptin)};
}

void* load_kernel(const void* cubin, const std::string& name, uint32_t shared_bytes) {
  CUlibrary library = nullptr;
  CUkernel kernel = nullptr;
  check_driver(TCHK_CALL_DRIVER(cuLibraryLoadData, &library, cubin, nullptr, nullptr, 0, nullptr,
                                nullptr, 0));
  check_driver(TCHK_CALL_DRIVER(cuLibraryGetKernel, &kernel, library, name.c_str()));
  if (shared_bytes == 0) return kernel;
  CUdevice device = 0;
  check_driver(TCHK_CALL_DRIVER(cuDeviceGet, &device, c10::cuda::current_device()));
  check_driver(TCHK_CALL_DRIVER(cuKernelSetAttribute,
                                CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, shared_bytes,
                                kernel, device));
  return kernel;
}

void launch_kernel(void* kernel, const void* argument, uint32_t blocks, uint32_t threads,
                   uint32_t shared_bytes, c10::Device device) {
  // Only the runtime's calls give a thread its device's context, and libtorch may have made none.
  C10_CUDA_CHECK(cudaSetDevice(device.index()));
  void* arguments[] = {const_cast<void*>(argument)};
  check_driver(TCHK_CALL_DRIVER(cuLaunchKernel, static_cast<CUfunction>(kernel), blocks, 1, 1,
                                threads, 1, 1, shared_bytes, stream_of(device), arguments,
                                nullptr));
}

}  // namespace tchk::runtime
