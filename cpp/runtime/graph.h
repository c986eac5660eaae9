// A CUDA graph. It is an interface so that a build with no CUDA can name it.
#pragma once

#include <c10/util/FunctionRef.h>

#include <optional>
#include <string>

#include "cpp/runtime/stream.h"

namespace tchk {

// It captures from when it is made. Dropping it then abandons the capture.
class Graph {
 public:
  virtual ~Graph() = default;

  // A capture that fails or is abandoned puts the thread's modes back as they were, and zeroes the
  // tensors that were made in it.
  virtual void end_capture() = 0;
  // For when the captured code has failed. Throws the cause, if the capture was it.
  virtual void abandon_capture() = 0;

  // What a replay relies on that has changed since the capture, if anything.
  virtual std::optional<std::string> find_change() const = 0;
  // Stops keeping the graph's inputs alive. The end of one then counts as a change.
  virtual void disown_inputs() = 0;
  // Queues the work of `before`, the graph's and that of `after` on the current stream, behind all
  // earlier replays that use the same memory.
  virtual EventPtr replay(c10::function_ref<void()> before, c10::function_ref<void()> after) = 0;
};

struct CaptureOptions {
  // The code has just run eagerly and was found fit. The memory that it cached then is freed, and
  // the capture makes no guesses about it.
  bool is_rehearsed = false;
  // A graph to share memory with, or null. Either one may overwrite the other's outputs. One that
  // is on another GPU is ignored.
  const Graph* sibling = nullptr;
};

}  // namespace tchk
