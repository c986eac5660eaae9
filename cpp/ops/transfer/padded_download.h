// A padded result, from the GPU to the host.
#pragma once

#include "cpp/core/launch.h"

namespace tchk {

// Waits.
int64_t read_count(const Tensor& count);
// Gives the values and the count. Only the rows that are in use cross PCIe.
Pending download_padded(const Tensor& values, const Tensor& count);

}  // namespace tchk
