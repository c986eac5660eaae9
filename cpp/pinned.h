#pragma once

#include "cpp/bridge.h"

namespace tchk {

// Checks that `t` is a host tensor, and pins its storage if there is a GPU.
void pin_in_place(const Tensor& t);

}  // namespace tchk
