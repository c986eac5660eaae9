// Verify mode: tries a call with our function and with aten's kernel, and compares all that a
// program could see of the two.
#pragma once

#include <ATen/core/ivalue.h>
#include <ATen/core/operator_name.h>
#include <c10/util/FunctionRef.h>

#include "cpp/core/outcome.h"
#include "cpp/install/shadow.h"

namespace tchk::install {

// What a report says about the call.
struct CallRecord {
  const char* name;
  c10::OperatorName overload;
  std::vector<c10::IValue> arguments;
};

// Where two tensors of one type first differ, and how. It waits for the GPU.
std::optional<std::string> compare_bits(const Tensor& ours, const Tensor& aten);

// Comparing waits for the GPU, which a capture or the sync debug mode may forbid.
bool can_verify(const Operands& operands);

// Whether this thread is in `compare_trials`, whose waits are not the op's own.
bool is_comparing();

// Runs each on a Shadow of its own, and throws a report if they differ. Declines if `ours` does.
// The operands are left as they were. The result is false if the two differ, but `races` says that
// both may be right.
Outcome<bool> compare_trials(const Operands& operands,
                             c10::function_ref<Outcome<Tensor>(Shadow&)> ours,
                             c10::function_ref<Tensor(Shadow&)> aten,
                             c10::function_ref<bool()> races,
                             c10::function_ref<CallRecord()> record);

}  // namespace tchk::install
