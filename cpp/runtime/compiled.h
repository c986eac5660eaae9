// Kernels that are compiled while the program runs.
#pragma once

#include <c10/core/Device.h>

#include <string>

namespace tchk::runtime {

// Where libtorch's libraries were loaded from. Its NVRTC is near them.
std::string libtorch_folder();

// `Gpu` in src/fusion/plan.rs describes the others.
struct GpuTraits {
  // 90 for sm_90.
  int architecture;
  int multiprocessors, threads_in_multiprocessor, shared_bytes;
};
GpuTraits traits_of(c10::Device device);

// The result lives as long as the process, and so must `cubin`. It may have `shared_bytes` of
// dynamic shared memory on the current device.
void* load_kernel(const void* cubin, const std::string& name, uint32_t shared_bytes);
// On the current stream of `device`, which is the current one. The kernel has one argument.
void launch_kernel(void* kernel, const void* argument, uint32_t blocks, uint32_t threads,
                   uint32_t shared_bytes, c10::Device device);

}  // namespace tchk::runtime
