// Deferring in a backward pass. Autograd orders the pass's streams by events, and tells the
// allocator about gradients that cross them. Neither would take in the ops of a queue.
#pragma once

#include <c10/core/Stream.h>

#include "cpp/runtime/invocation.h"

namespace tchk::deferred {

class BackwardPasses {
 public:
  // Whether `call` may wait in the queue. In a backward pass it may only if all of that runs on its
  // caller's stream. This has to see each op of the scope.
  bool may_defer(const Invocation& call, c10::Stream stream);

 private:
  // That of the last op outside a backward pass.
  std::optional<c10::Stream> callers_stream_;
  // The pass that was last looked at.
  int pass_ = -1;
  bool stays_on_stream_ = false;
};

}  // namespace tchk::deferred
