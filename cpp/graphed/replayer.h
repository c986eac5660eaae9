// A graph that stands in for calls of a function.
#pragma once

#include "cpp/core/launch.h"
#include "cpp/graphed/gradients.h"
#include "cpp/graphed/trace.h"

namespace tchk::graphed {

struct Replayer {
  struct Result {
    Tensor buffer;
    bool had_history;
  };

  // Whether all that the function reached by itself is still as in the capture.
  bool is_current() const { return gradients.fit_graph() && !graph->find_change(); }
  // The results belong to the caller. The event ends the use of the graph.
  Pending call(TensorPtrs inputs) const;

  std::unique_ptr<Graph> graph;
  // These are `borrowed` from the graph's pool.
  std::vector<Tensor> input_buffers;
  std::vector<Result> results;
  Gradients gradients;
  Writes writes;
};

}  // namespace tchk::graphed
