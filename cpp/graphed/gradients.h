// A parameter's gradient is a field that CPU code sets: a backward pass fills it if it is empty,
// and tch's optimizers empty it. A replay runs no CPU code, so this does that for it.
//
// Runs that find different fields empty do different things, so each pattern gets its own graph.
#pragma once

#include <c10/util/FunctionRef.h>

#include <vector>

#include "cpp/runtime/tensor.h"

namespace tchk::graphed {

// Whether each parameter has a gradient now.
std::vector<bool> gradient_pattern(const std::vector<WeakTensor>& parameters);

class Gradients {
 public:
  // Comes before the captured run.
  explicit Gradients(const std::vector<WeakTensor>& parameters);

  // Comes after it. It learns what the run did to each field. `was_used` is asked about the
  // gradients that the run found.
  void learn(c10::function_ref<bool(const Tensor&)> was_used);
  // Puts the fields back as they were before the run, if `learn` has not.
  void undo();

  // Whether a replay can do to the fields what a run would.
  bool fit_graph() const;
  // These two come before each replay, in this order. The second gives a tensor for each field that
  // the replay fills, and an undefined one for the others.
  void copy_in() const;
  std::vector<Tensor> allocate() const;
  // Comes after it.
  void copy_out(const std::vector<Tensor>& allocated) const;

 private:
  struct Field {
    WeakTensor parameter;
    bool was_filled;
    // The gradient that the run found. It is kept only if the graph reads or writes it, and a later
    // gradient then passes through it.
    std::shared_ptr<Tensor> found;
    bool is_replaced = false;
    // Where a replay leaves the new gradient. Undefined if the run ends with none.
    Tensor made = {};
  };

  std::vector<Field> fields_;
  bool is_undone_ = false;
};

}  // namespace tchk::graphed
