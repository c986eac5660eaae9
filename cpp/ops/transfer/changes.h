#pragma once

#include "cpp/core/launch.h"

namespace tchk {

// Finds the elements whose bits differ between the two, and updates the first `capacity` of them in
// `base`. Gives their indices, their values and the number of all that differ.
Pending find_changes(const Tensor& tracked, const Tensor& base, int64_t capacity);

}  // namespace tchk
