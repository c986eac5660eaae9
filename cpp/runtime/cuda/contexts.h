// The GPUs that this process uses: those on which it has a CUDA context.
#pragma once

#include <c10/cuda/CUDAGuard.h>
#include <dlfcn.h>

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

// It takes a driver for CUDA 12.5 or later.
bool can_tell_if_gpus_are_idle();

// These two look at every stream of every GPU in use, which would invalidate any thread's capture.
// A GPU that has faulted runs nothing, and so counts as idle. Where we cannot tell, none does.
bool are_gpus_idle();
void wait_for_gpus();

// A function of the driver, which we do not link to, or null if the driver is too old to have it.
// The runtime's own lookup hides what is newer than the runtime.
template <class Function>
Function* driver_function(const char* name) {
  static void* const driver = dlopen("libcuda.so.1", RTLD_LAZY);
  return driver ? reinterpret_cast<Function*>(dlsym(driver, name)) : nullptr;
}

}  // namespace tchk::gpu
