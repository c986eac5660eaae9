// `tch::Cuda::synchronize` is no op, so the hook does not see it. The linker binds tch's call to
// this definition, which it meets before libtorch's.
#ifndef TCHK_NO_CUDA

#include <dlfcn.h>
#include <torch/csrc/api/include/torch/cuda.h>

#include "cpp/deferred/scope.h"
#include "cpp/runtime/runtime.h"

void torch::cuda::synchronize(int64_t device_index) {
  static auto* const libtorchs =
      reinterpret_cast<decltype(&synchronize)>(dlsym(RTLD_NEXT, "_ZN5torch4cuda11synchronizeEl"));
  TORCH_INTERNAL_ASSERT(libtorchs != nullptr, "libtorch has no torch::cuda::synchronize");
  tchk::deferred::flush_all({tchk::deferred::Reason::kWait, "Cuda::synchronize"});
  const tchk::runtime::DeviceWait wait;
  libtorchs(device_index);
}

#endif
