// A step by aten's ops, a variable at a time. On a GPU it never waits, and a graph can replay it.
#pragma once

#include <functional>

#include "cpp/ops/optim/loss_scale.h"
#include "cpp/ops/optim/scratch.h"

namespace tchk::optim::stock {

// `inverse_scale` is undefined unless the gradient is scaled.
Tensor gradient_norm(const Variable& variable, const Tensor& inverse_scale);

// Changes to variables. Adding one finds all its memory, and changes nothing. Applying them then
// allocates nothing, so a step cannot run out of memory halfway.
class Changes {
 public:
  Changes(Variables variables, std::optional<Unscaling> unscaling)
      : scratch_(variables), unscaling_(std::move(unscaling)) {}

  void clip_by_value(const Variable& variable, double max);
  // `norm` is that of all gradients.
  void clip_by_norm(const Variable& variable, double max, Tensor norm);
  // `total_steps` is the optimizer's count before this step.
  void step(const Variable& variable, const Rule& rule, const Tensor& settings,
            const Tensor& total_steps);

  void apply() const;

 private:
  template <class Change>
  void change_gradient(const Variable& variable, const Change& change);

  Scratch scratch_;
  std::optional<Unscaling> unscaling_;
  std::vector<std::function<void()>> changes_;
  // What the changes so far will make of each count of steps. Tied weights share one.
  std::unordered_map<const State*, double> cpu_steps_;
  std::unordered_map<const State*, Tensor> gpu_steps_;
};

}  // namespace tchk::optim::stock
