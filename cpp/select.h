#pragma once

#include "cpp/launch.h"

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

// The two below take reachable operands that broadcast to `target`. A source tensor's lazy
// signs must be within a `sign_flip` of the target's.

// target = mask ? selected : target
void launch_update(Launch& launch, const Tensor& target, const Tensor& mask, const Side& selected,
                   Unselected unselected = Unselected::kMayBeRewritten);
void launch_copy(Launch& launch, const Tensor& target, const Tensor& source);

// Allocates `out` if it is undefined. See fill.h for what try_* means.
bool try_where(const Tensor& condition, const Tensor& t, const Tensor& other, Tensor& out);
// Undefined if it declines.
Tensor try_masked_fill(const Tensor& t, const Tensor& mask, const at::Scalar& value);
bool try_masked_fill_(const Tensor& t, const Tensor& mask, const at::Scalar& value);

// Whether `target` can be updated in place from `mask` and, if it is not null, `source`.
bool can_update(const Tensor& target, const Tensor& mask, const Tensor* source = nullptr);

}  // namespace tchk
