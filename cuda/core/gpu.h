// What plans know of the GPU.
#pragma once

#include "cuda/core/launch.h"

namespace tchk::kernels {

// The properties of a GPU that plans depend on.
struct Gpu {
  int multiprocessors = 1;
  // The next two are for each multiprocessor.
  int resident_threads = 1024;
  int shared_bytes = 0;
  // Shared memory that CUDA takes for itself from each block.
  int reserved_shared_bytes = 0;
  // Of its compute capability.
  int major = 0;
};

#ifdef TCHK_NO_CUDA
inline Gpu current_gpu() { return {}; }
#else
Gpu current_gpu();
#endif

// Succeeds if this build holds code that the current device can run.
TCHK_LAUNCHER(probe_device_code());

}  // namespace tchk::kernels
