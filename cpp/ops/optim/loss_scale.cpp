#include "cpp/ops/optim/loss_scale.h"

#include <ATen/ops/_amp_update_scale.h>
#include <ATen/ops/full.h>
#include <ATen/ops/zeros.h>

#include <limits>

namespace tchk::optim {

Unscaling::Unscaling(Tensor inverse, const Tensor& norm)
    : inverse(std::move(inverse)),
      is_skipped(norm.to(at::kFloat).le(std::numeric_limits<float>::max()).logical_not_()),
      found_inf(is_skipped.to(at::kFloat)) {}

LossScale::LossScale(const ScaleRule& rule, c10::Device device)
    : rule_(rule),
      state_{at::full({}, rule.initial, at::device(device).dtype(at::kFloat)),
             at::zeros({}, at::device(device).dtype(at::kInt)),
             at::zeros({}, at::device(device).dtype(at::kLong))} {}

LossScale LossScale::to(c10::Device device) const {
  LossScale moved = *this;
  for (Tensor& t : moved.state_) t = t.to(device);
  return moved;
}

void LossScale::update(const Unscaling& unscaling) const {
  auto [scale, good_steps, skipped_steps] = state_;
  at::_amp_update_scale_(scale, good_steps, unscaling.found_inf, rule_.growth, rule_.backoff,
                         rule_.interval);
  // A scale with no finite inverse would skip all later steps.
  scale.clamp_min_(std::numeric_limits<float>::min());
  skipped_steps.add_(unscaling.is_skipped);
}

}  // namespace tchk::optim
