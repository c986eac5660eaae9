// Runs a group's kernel beside aten's own ops, and compares the bits. Both wait for the GPU, and
// neither changes a tensor of the program's.
#pragma once

#include "cpp/deferred/launcher.h"

namespace tchk::deferred {

// How the two differ on made-up inputs of the plan's shapes, if they do. It throws if memory runs
// out.
std::optional<std::string> check_on_hard_values(const Plan& plan, const Group& group);
// The same for the inputs that lie in `memory`. It leaves out sums by atomics.
std::optional<std::string> check_on(const std::vector<Memory>& memory, const Plan& plan,
                                    const Group& group);

}  // namespace tchk::deferred
