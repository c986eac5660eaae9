// A CUDA graph. It is an interface so that a build with no CUDA can name it.
#pragma once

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

  virtual c10::Device device() const = 0;
  // What a replay relies on that has changed since the capture, if anything.
  virtual std::optional<std::string> find_change() const = 0;
  // Queues the graph's work on the current stream, behind all its earlier replays.
  virtual EventPtr replay() = 0;
};

namespace runtime {

// Throws unless `device` is a GPU.
std::unique_ptr<Graph> begin_capture(c10::Device device);

}  // namespace runtime
}  // namespace tchk
