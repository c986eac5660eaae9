// The GPUs that this process uses: those on which it has a CUDA context.
#pragma once

#include <c10/cuda/CUDAGuard.h>

namespace tchk::gpu {

// For CUDA calls that concern no GPU in particular. They make a context on the current device if
// it has none, and on a new thread that is GPU 0. This switches to a GPU that is in use, if any is.
class AnyContext {
 public:
  AnyContext() : guard_(c10::cuda::getDeviceIndexWithPrimaryContext()) {}

  bool exists() const { return guard_.current_device().has_value(); }

 private:
  c10::cuda::OptionalCUDAGuard guard_;
};

// These two look at every stream of every GPU in use, which would invalidate any thread's capture.
// A GPU that has faulted runs nothing, and so counts as idle.
bool are_gpus_idle();
void wait_for_gpus();

// A function of the driver, which we do not link to, as it was in CUDA `version`.
template <class Function>
Function* driver_function(const char* name, unsigned version) {
  void* found = nullptr;
  C10_CUDA_CHECK(
      cudaGetDriverEntryPointByVersion(name, &found, version, cudaEnableDefault, nullptr));
  TORCH_CHECK(found != nullptr, "the NVIDIA driver lacks ", name);
  return reinterpret_cast<Function*>(found);
}

}  // namespace tchk::gpu
