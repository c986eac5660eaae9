// An optimizer's variables, state and settings. src/train/optimizer.rs documents its behaviour, and
// checks the numbers that it is given.
#pragma once

#include <unordered_map>

#include "cpp/ops/optim/stock.h"
#include "cpp/runtime/stream_order.h"

namespace tchk::optim {

// A column of the table of settings.
enum class Setting : uint8_t { kLr, kMomentum, kWeightDecay };

// What one call does with the gradients: clip them, apply them, or both.
struct Task {
  ClipKind clip;
  double max;
  bool steps;
};

class Optimizer {
 public:
  Optimizer(const Rule& rule, const kernels::Settings& settings, c10::Device device);
  // This comes before any other call.
  void scale_losses(const ScaleRule& rule) { loss_scale_.emplace(rule, settings_.device()); }

  void add(std::string name, const Tensor& weight, size_t group);
  void zero_grad() const;

  size_t groups() const { return settings_.size(0) - 1; }
  // A `kernels::Settings` for groups that are yet to come, and then one for each group. It is on
  // the first variable's device.
  const Tensor& settings() const { return settings_; }
  // With no group, it sets all rows.
  void set(Setting setting, std::optional<size_t> group, double value) const;
  // SGD has no buffers until some group has momentum.
  void use_momentum();

  // The count of steps and then the buffers, as real tensors. Empty if there are none yet, unless
  // they are to be `made`.
  std::vector<Tensor> state_of(size_t variable, bool made);

  // Checks the gradients and makes the state that is missing. Returns all that `run` then touches,
  // and the weights that have no gradient, so that a graph notices when they get one.
  std::vector<const Tensor*> prepare(const Task& task);
  void run(const Task& task) const;
  // The gradients' norm when they were last clipped by it, as an f32 beside the settings.
  const Tensor& norm() const { return norm_; }
  // How many steps it has taken, as an i64 there. It seeds the rounding of 16-bit weights.
  const Tensor& total_steps() const { return total_steps_; }
  // Its tensors are there too.
  const std::optional<LossScale>& loss_scale() const { return loss_scale_; }

  // The work of its calls runs in their order. One of these comes before any that uses the
  // tensors above: see StreamOrder.
  void join_stream() const { StreamOrder::join(order_, settings_.device()); }
  c10::OptionalStreamGuard follow_stream() const { return order_->follow(); }

 private:
  std::vector<const Variable*> variables_with_gradients() const;
  void move_settings(const Tensor& table);
  // What `task` does to the variables that no kernel takes. `norm` is that of all gradients.
  void add_changes(stock::Changes& changes, Variables variables, const Task& task,
                   const Tensor& norm) const;

  Rule rule_;
  size_t buffers_;
  Tensor settings_;
  Tensor norm_;
  Tensor total_steps_;
  std::optional<LossScale> loss_scale_;
  std::shared_ptr<StreamOrder> order_ = std::make_shared<StreamOrder>();
  std::vector<Variable> variables_;
  std::unordered_map<const c10::TensorImpl*, std::shared_ptr<State>> states_;
};

}  // namespace tchk::optim
