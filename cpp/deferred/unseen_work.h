// GPU work that reaches a stream through no op, and so would overtake the ops that are put off.
#pragma once

#include <c10/core/Stream.h>

namespace tchk::deferred {

// The program has the stream's handle, and can launch on it at any time. So no op is put off there,
// until the stream goes to a new owner.
void expose(c10::Stream stream);
void forget_exposure(c10::Stream stream);
bool is_exposed(c10::Stream stream);

// Whether TorchScript has optimized a function, outside `fuse`. It may then launch kernels of its
// own fuser. Those only read the program's tensors, and a pending one has its trap. But a write to
// any other must not be left waiting.
bool may_scripts_be_fused();

// Keeps the scripts that this thread runs to plain ops, while it lives.
class PlainScripts {
 public:
  PlainScripts();
  ~PlainScripts();
  PlainScripts(const PlainScripts&) = delete;
  PlainScripts& operator=(const PlainScripts&) = delete;

 private:
  bool was_optimizing_;
};

}  // namespace tchk::deferred
