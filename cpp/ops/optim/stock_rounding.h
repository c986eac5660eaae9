// What cuda/optim/rounding.h describes, by aten's ops.
#pragma once

#include "cpp/ops/optim/scratch.h"
#include "cuda/optim/rounding.h"

namespace tchk::optim::stock {

class Rounding {
 public:
  // Empty unless the variable's weight has 16 bits. `total_steps` is the count before this step.
  static std::optional<Rounding> of(const Variable& variable, Scratch& scratch,
                                    const Tensor& total_steps);

  // Rounds the weight's working copy, and overwrites the other slots. It allocates nothing.
  void apply() const;

 private:
  void draw() const;

  kernels::rounding::Format format_;
  Tensor seed_;
  // The slots as rows of f32.
  Tensor values_, magnitudes_, lifts_, noise_;
};

}  // namespace tchk::optim::stock
