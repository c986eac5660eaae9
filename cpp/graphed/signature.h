#pragma once

#include <vector>

#include "cpp/runtime/tensor.h"

namespace tchk::graphed {

// Two calls can share a graph if these numbers are equal. They hold all about the inputs but their
// values, and the modes that choose ops and kernels.
std::vector<int64_t> signature_of(TensorPtrs inputs);

}  // namespace tchk::graphed
