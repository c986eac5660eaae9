// The factor that keeps f16 gradients from underflowing. It follows the rule of PyTorch's
// GradScaler, on the device, so that no step waits and a graph can replay it.
#pragma once

#include <array>

#include "cpp/runtime/tensor.h"

namespace tchk::optim {

// As `LossScaling` in src/train/loss_scaling.rs.
struct ScaleRule {
  double initial, growth, backoff;
  int32_t interval;
};

// How a call treats scaled gradients, as tensors of no dimensions.
struct Unscaling {
  // `norm` is that of the unscaled gradients.
  Unscaling(Tensor inverse, const Tensor& norm);

  // Of the scale.
  Tensor inverse;
  // Whether the norm is not finite in f32, as a bool and as an f32. The call then changes no
  // variable.
  Tensor is_skipped, found_inf;
};

class LossScale {
 public:
  LossScale(const ScaleRule& rule, c10::Device device);

  // The scale as an f32, the steps since it last changed as an i32, and all skipped ones as an i64.
  const std::array<Tensor, 3>& state() const { return state_; }
  const Tensor& scale() const { return state_[0]; }
  const Tensor& skipped_steps() const { return state_[2]; }

  LossScale to(c10::Device device) const;
  // Counts a step, and allocates nothing.
  void update(const Unscaling& unscaling) const;

 private:
  ScaleRule rule_;
  std::array<Tensor, 3> state_;
};

}  // namespace tchk::optim
