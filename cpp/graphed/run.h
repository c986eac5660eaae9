// What surrounds one run of the function of a `Graphed`. Rust calls the function itself, and
// src/runtime/graphed/ decides which kind of run a call gets.
#pragma once

#include "cpp/graphed/replayer.h"

namespace tchk::graphed {

// A run that is dropped before it is finished puts the thread's modes back.
class Run {
 public:
  virtual ~Run() = default;

  // What to call the function with.
  virtual std::vector<Tensor> arguments() const = 0;
  // Then come either these two, between which the caller drops the results,
  virtual void receive(TensorPtrs results) = 0;
  virtual Pending finish() = 0;
  // or this, if the function failed. It throws the cause, if that was a capture.
  virtual void abandon() {}

  // Once it is finished, these are set for the kinds of run that make them.
  std::shared_ptr<Trace> trace;
  std::shared_ptr<Replayer> replayer;
};

std::unique_ptr<Run> begin_eager_run(TensorPtrs inputs);
// An eager run that is traced. `earlier` is the trace of one before, or null.
std::unique_ptr<Run> begin_rehearsal(TensorPtrs inputs, const Trace* earlier);
// A run that is traced and captured, and then replayed once. The graph shares the memory of
// `sibling`, unless that is null.
std::unique_ptr<Run> begin_captured_run(TensorPtrs inputs, const Trace& rehearsal,
                                        const Replayer* sibling);

}  // namespace tchk::graphed
