// Layer norm's backward op is two kernels that share nothing: one over rows for the input, and one
// over columns for the weights. As two ops, the second can be ours.
#pragma once

#include "cpp/runtime/invocation.h"

namespace tchk::deferred {

// Whether the op on top of the stack is that one, and has sizes at which that gains.
bool has_parts(const OpTraits& op, const torch::jit::Stack& stack);
// Replaces its arguments by its results, with a call of `run` for each part.
void run_in_parts(torch::jit::Stack& stack, c10::function_ref<void(torch::jit::Stack&)> run);

}  // namespace tchk::deferred
