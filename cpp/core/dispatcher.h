// What libtorch's dispatcher does around a kernel, for calls that do not pass through it.
#pragma once

#include "cpp/core/outcome.h"

namespace tchk {

// Declines lazy signs, symbolic zeros, wrappers and dimension names: all that is not a dense tensor
// which stores its values as they read.
Outcome<> store_their_values(TensorPtrs operands);
// Also declines what some of the ops in this version of aten may refuse.
Outcome<> can_stand_in_for_aten(TensorPtrs operands);
// Also declines what aten refuses in any version, and a free function checks for itself.
Outcome<> can_override(TensorPtrs operands);
// In bytes. A resize that fails leaves the new shape over the old storage, which has fewer.
size_t storage_needed_by(const Tensor& t);
// Whether calling a kernel directly loses nothing that the dispatcher would do for these operands.
// We must be able to stand in for aten, and neither autograd nor a tracer may be recording.
Outcome<> can_skip_dispatcher(TensorPtrs operands);
bool autograd_would_record(const Tensor& t);
// The dispatcher does this for the target of an in-place op.
void bump_version(const Tensor& t);

}  // namespace tchk
