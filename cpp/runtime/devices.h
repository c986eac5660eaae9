// Which GPUs there are, and which of them this build can use.
#pragma once

#include <c10/core/Device.h>

#include <string>
#include <vector>

namespace tchk::runtime {

// Whether this build can use CUDA and a GPU is present.
bool is_available();
// Whether `device` is a GPU that this build has code for.
bool has_kernels(c10::Device device);

// Whether the tests have run on this kind of GPU, with this libtorch.
bool is_tested(c10::Device device);
// Those on which the process has a CUDA context.
std::vector<c10::Device> gpus_in_use();

struct GpuFacts {
  std::string name;
  int major;
  int minor;
  uint64_t bytes;
  // Only a GPU that is in use is tried.
  bool refuses_kernels;
};

struct CudaFacts {
  int runtime_version = 0;
  int driver_version = 0;
  // Why CUDA could not list the GPUs.
  std::string failure;
  std::vector<GpuFacts> gpus;
};

// Makes no CUDA context.
CudaFacts cuda_facts();

}  // namespace tchk::runtime
