// Makes the trace of a run on this thread.
#pragma once

#include "cpp/graphed/inspector.h"
#include "cpp/runtime/modes.h"

namespace tchk::graphed {

class Tracer final : Observer {
 public:
  // `earlier` tells which GPU and which parameters to expect. It may be null.
  Tracer(TensorPtrs inputs, const Trace* earlier);

  // The function has returned. Later ops are not traced.
  void stop(TensorPtrs results);
  const Origins& origins() const { return origins_; }
  const Inspector& inspector() const { return inspector_; }
  // For when its results have been dropped.
  Trace finish();

 private:
  // A part of an argument: a tensor, to be described at the end, or other words, or both.
  struct Piece {
    size_t step;
    size_t argument;
    std::optional<size_t> tensor;
    std::string text;
  };
  // A tensor from before the run, as the op that is under way found it.
  struct Version {
    const c10::StorageImpl* storage;
    c10::VariableVersion counter;
    uint32_t value;
  };

  void before(const ObservedOp& op) override;
  void after(const ObservedOp& op, bool has_thrown) override;
  void note_wait(uintptr_t stream) override { inspector_.note_wait(stream); }

  template <class Values>
  void add_step(std::string op, const Values& arguments);
  void begin_outermost(const ObservedOp& op);
  void watch_for_writes(const ObservedOp& op, const Tensor& t);

  Trace trace_;
  Origins origins_;
  Inspector inspector_;
  std::vector<Piece> pieces_;
  std::vector<Version> versions_;
  bool is_in_our_function_ = false;
  bool ran_backward_ = false;
  bool read_gradients_ = false;
  // A backward pass is then seen, and its libraries are warmed up for the capture.
  BackwardOnThisThread one_thread_;
  std::optional<ThreadObserver> observing_;
};

}  // namespace tchk::graphed
