// Whole tensors between the GPU and the host, with no wait.
#pragma once

#include "cpp/core/launch.h"

namespace tchk {

// `name` is the argument's, for errors.
Pending download_all(TensorPtrs ts, const char* name);
Tensor copy_to_device(const Tensor& t, c10::Device device);
std::vector<Tensor> copy_all_to_device(TensorPtrs ts, c10::Device device);

}  // namespace tchk
