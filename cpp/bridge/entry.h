// What a call from Rust does around its op.
#pragma once

#include <c10/util/FunctionRef.h>

#include "cpp/core/launch.h"
#include "cpp/deferred/scope.h"

namespace tchk::bridge {

// Opens a call from Rust, behind the ops that `fuse` has put off. Unlike aten's ops and our
// overrides of them, such a call also keeps its GPU operands from being reused before the current
// stream is done with them.
class Entry : deferred::Pause, Call {
 public:
  Entry(Op& op, TensorPtrs operands)
      : Pause({deferred::Reason::kOwnFunction, op.name}, operands), Call(op, operands) {
    for (const Tensor* operand : operands) keep_for_current_stream(*operand);
  }
};

// The result of `ours`, or of the stock op `aten` if that declines. A call that needs the
// dispatcher, for autograd say, goes to `aten` too, and can still reach an override from there.
// It is then counted there, and not here.
Tensor drop_in(TensorPtrs operands, c10::function_ref<Outcome<Tensor>()> ours,
               c10::function_ref<Tensor()> aten);
// The same for an op that changes its first operand.
void drop_in_place(TensorPtrs operands, c10::function_ref<Outcome<Tensor>()> ours,
                   c10::function_ref<Tensor()> aten);

}  // namespace tchk::bridge
