// Kernels that are compiled while the program runs.
#pragma once

#include <c10/core/Device.h>

#include <string>

namespace tchk::runtime {

// Where libtorch's libraries were loaded from. Its NVRTC is near them.
std::string libtorch_folder();
// 90 for sm_90.
uint32_t architecture_of(c10::Device device);

// The result lives as long as the process, and so must `cubin`.
void* load_kernel(const void* cubin, const std::string& name);
// On the current stream of `device`, which is the current one. The kernel has one argument.
void launch_kernel(void* kernel, const void* argument, uint32_t blocks, uint32_t threads,
                   c10::Device device);

}  // namespace tchk::runtime
