// Drives the select kernels.
#pragma once

#include "cpp/core/launch.h"

namespace tchk {

// One side of a select: a tensor, or with none a constant.
struct Side {
  Side(const Tensor& tensor) : tensor(&tensor) {}
  Side(const kernels::Pattern& constant) : constant(constant) {}

  const Tensor* tensor = nullptr;
  kernels::Pattern constant;
};

// What an update may do to the elements that its mask does not select.
enum class Unselected {
  // Write them back unchanged, as aten's masked ops do. It keeps sectors whole, and so is faster.
  kMayBeRewritten,
  // As in aten's indexing, beside which another stream may be writing them.
  kUntouched,
};

// The three below take reachable operands that broadcast to `target`. A source tensor's lazy
// signs must be within a `sign_flip` of the target's.

// target = mask ? selected : otherwise
void launch_select(Launch& launch, const Tensor& target, const Tensor& mask, const Side& selected,
                   const Side& otherwise);
// target = mask ? selected : target
void launch_update(Launch& launch, const Tensor& target, const Tensor& mask, const Side& selected,
                   Unselected unselected = Unselected::kMayBeRewritten);
// target = source. A select does it if a kernel has to cross PCIe, or to flip signs.
void launch_copy(Launch& launch, const Tensor& target, const Tensor& source);

}  // namespace tchk
