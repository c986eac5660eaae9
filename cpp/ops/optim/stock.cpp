#include "cpp/ops/optim/stock.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/add.h>
#include <ATen/ops/addcmul.h>
#include <ATen/ops/div.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/linalg_vector_norm.h>
#include <ATen/ops/maximum.h>
#include <ATen/ops/mul.h>
#include <ATen/ops/pow.h>
#include <ATen/ops/sqrt.h>
#include <ATen/ops/where.h>

#include <cmath>

#include "cpp/ops/optim/stock_rounding.h"

namespace tchk::optim::stock {
namespace {

// The rules are written once, for two kinds of number. The CPU can read its settings as doubles.
// A GPU's stay there as tensors of no dimensions, so no branch can depend on them.

double one_if_nonzero(double number) { return number != 0; }
Tensor one_if_nonzero(const Tensor& number) { return number.ne(0).to(at::kDouble); }

double power(double base, double exponent) { return std::pow(base, exponent); }
template <class Base>
Tensor power(const Base& base, const Tensor& exponent) {
  return at::pow(base, exponent);
}

double root(double number) { return std::sqrt(number); }
Tensor root(const Tensor& number) { return number.sqrt(); }

// The rest allocate nothing. They may overwrite `out`.

bool is_surely(bool flag) { return flag; }
bool is_surely(const Tensor&) { return false; }

// `t`, or zeros if its factor is zero: an infinity times that would be NaN.
Tensor zeroed_if(bool, const Tensor& t, const Tensor&) { return t; }
Tensor zeroed_if(const Tensor& flag, const Tensor& t, const Tensor& out) {
  return out.copy_(t).masked_fill_(flag, 0);
}

Tensor choose(bool flag, const Tensor& a, const Tensor& b, Tensor) { return flag ? a : b; }
Tensor choose(const Tensor& flag, const Tensor& a, const Tensor& b, Tensor out) {
  return at::where_out(out, flag, a, b);
}

Tensor plus_scaled(const Tensor& t, const Tensor& x, double scale, Tensor out) {
  return at::add_out(out, t, x, scale);
}
Tensor plus_scaled(const Tensor& t, const Tensor& x, const Tensor& scale, Tensor out) {
  return at::addcmul_out(out, t, x, scale);
}

void add_scaled(const Tensor& t, const Tensor& x, double scale) { t.add_(x, scale); }
void add_scaled(const Tensor& t, const Tensor& x, const Tensor& scale) { t.addcmul_(x, scale); }

void add_quotient(const Tensor& t, const Tensor& a, Tensor out, double scale) {
  t.addcdiv_(a, out, scale);
}
void add_quotient(const Tensor& t, const Tensor& a, Tensor out, const Tensor& scale) {
  t.addcmul_(at::div_out(out, a, out), scale);
}

// What one step multiplies by, for one variable.
template <class Number>
struct Factors {
  // It advances `count`, which stands for the state's count of steps.
  Factors(const Rule& rule, const Number& lr, const Number& momentum_setting,
          const Number& weight_decay, Number& count)
      : lacks_decay(weight_decay == 0),
        lacks_momentum(momentum_setting == 0),
        decay(rule.algorithm == Algorithm::kAdamW ? 1 - lr * weight_decay : weight_decay),
        momentum(momentum_setting) {
    if (rule.algorithm == Algorithm::kSgd) {
      // With no momentum the buffer stays as it is. Its first gradient is not dampened.
      const Number is_on = one_if_nonzero(momentum);
      steps = count + is_on;
      mean_share = momentum + (1 - is_on);
      gradient_share = is_on * (1 - rule.dampening * one_if_nonzero(count));
      step_size = -lr;
    } else {
      steps = count + 1;
      mean_share = momentum;
      gradient_share = 1 - momentum;
      correction = root(1 - power(rule.beta2, steps));
      step_size = lr / (power(momentum, steps) - 1);
    }
    count = steps;
  }

  decltype(Number() == 0) lacks_decay, lacks_momentum;
  // Of the weight: what AdamW keeps of it, or what the others add to the gradient.
  Number decay;
  Number momentum, steps, mean_share, gradient_share, correction = {}, step_size;
};

// Lets an update take scaled gradients. Only the device knows whether the step is skipped, so the
// update runs anyway, and is then undone.
class Trial {
 public:
  // `weight` is the working one.
  Trial(const Variable& variable, const Tensor& weight, const Unscaling& unscaling,
        Scratch& scratch)
      : inverse_scale_(unscaling.inverse.to(weight.device())),
        is_skipped_(unscaling.is_skipped.to(weight.device())),
        unscaled_(as_real(scratch.like(variable, Scratch::kGradient))) {
    const auto add_backup = [&](const Tensor& t) {
      const auto slot = static_cast<Scratch::Slot>(Scratch::kBackup + backups_.size());
      backups_.emplace_back(t, as_real(scratch.like(variable, slot)));
    };
    const State& state = *variable.state;
    add_backup(weight);
    for (const Tensor& buffer : state.buffers) add_backup(as_real(buffer));
    if (state.steps.defined()) backups_.emplace_back(state.steps, at::empty_like(state.steps));
  }

  // Returns the gradient, unscaled.
  Tensor begin(const Tensor& gradient) const {
    for (const auto& [t, backup] : backups_) backup.copy_(t);
    Tensor unscaled = unscaled_;
    return at::mul_out(unscaled, gradient, inverse_scale_);
  }

  void undo_if_skipped() const {
    for (const auto& [t, backup] : backups_) choose(is_skipped_, backup, t, t);
  }

 private:
  Tensor inverse_scale_, is_skipped_, unscaled_;
  std::vector<std::pair<Tensor, Tensor>> backups_;
};

// One variable's update.
template <class Number>
class Update {
 public:
  Update(const Variable& variable, const Rule& rule, Factors<Number> factors, Scratch& scratch,
         const Tensor& total_steps, const std::optional<Unscaling>& unscaling)
      : rule_(rule),
        state_(*variable.state),
        factors_(std::move(factors)),
        weight_(variable.weight, variable, scratch, Scratch::kWeight),
        gradient_(variable.gradient(), variable, scratch, Scratch::kGradient),
        direction_(as_real(scratch.like(variable, Scratch::kDirection))),
        spare_(as_real(scratch.like(variable, Scratch::kSpare))),
        rounding_(Rounding::of(variable, scratch, total_steps)) {
    if (unscaling) trial_.emplace(variable, weight_.values(), *unscaling, scratch);
  }

  void operator()() const {
    const Tensor& weight = weight_.load();
    const Tensor gradient = trial_ ? trial_->begin(gradient_.load()) : gradient_.load();
    rule_.algorithm == Algorithm::kSgd ? sgd(weight, gradient) : adam(weight, gradient);
    if (state_.steps.defined()) state_.steps.fill_(factors_.steps);
    if (trial_) trial_->undo_if_skipped();
    if (rounding_) rounding_->apply();
    weight_.store();
  }

 private:
  // `t + factor * x`, which is `t` if `lacks_factor`.
  template <class Flag>
  Tensor plus(const Tensor& t, const Tensor& x, const Number& factor,
              const Flag& lacks_factor) const {
    if (is_surely(lacks_factor)) return t;
    return plus_scaled(t, zeroed_if(lacks_factor, x, spare_), factor, direction_);
  }

  void sgd(const Tensor& weight, const Tensor& gradient) const {
    const auto& is_paused = factors_.lacks_momentum;
    Tensor direction = plus(gradient, weight, factors_.decay, factors_.lacks_decay);
    if (!state_.buffers.empty() && !is_surely(is_paused)) {
      const Tensor mean = as_real(state_.buffers[0]).mul_(factors_.mean_share);
      add_scaled(mean, zeroed_if(is_paused, direction, spare_), factors_.gradient_share);
      direction = rule_.nesterov ? plus(direction, mean, factors_.momentum, is_paused)
                                 : choose(is_paused, direction, mean, spare_);
    }
    add_scaled(weight, direction, factors_.step_size);
  }

  void adam(const Tensor& weight, const Tensor& gradient) const {
    const bool decays_weight = rule_.algorithm == Algorithm::kAdamW;
    if (decays_weight && !is_surely(factors_.lacks_decay)) weight.mul_(factors_.decay);
    const Tensor g =
        decays_weight ? gradient : plus(gradient, weight, factors_.decay, factors_.lacks_decay);
    const Tensor mean = as_real(state_.buffers[0]), square = as_real(state_.buffers[1]);
    add_scaled(mean.mul_(factors_.mean_share), g, factors_.gradient_share);
    square.mul_(rule_.beta2).addcmul_(g, g, 1 - rule_.beta2);
    Tensor largest = as_real(state_.buffers.back()), scale = spare_;
    if (rule_.amsgrad) at::maximum_out(largest, largest, square);
    at::sqrt_out(scale, largest).div_(factors_.correction).add_(rule_.eps);
    add_quotient(weight, mean, scale, factors_.step_size);
  }

  const Rule& rule_;
  const State& state_;
  Factors<Number> factors_;
  Working weight_, gradient_;
  Tensor direction_, spare_;
  std::optional<Rounding> rounding_;
  std::optional<Trial> trial_;
};

}  // namespace

Tensor gradient_norm(const Variable& variable, const Tensor& inverse_scale) {
  const Tensor gradient = variable.gradient().to(working_dtype(variable.weight)).resolve_conj();
  return at::linalg_vector_norm(
      inverse_scale.defined() ? gradient * inverse_scale.to(gradient.device()) : gradient);
}

template <class Change>
void Changes::change_gradient(const Variable& variable, const Change& change) {
  const Working gradient(variable.gradient(), variable, scratch_, Scratch::kGradient);
  changes_.push_back([=] {
    change(gradient.load());
    gradient.store();
  });
}

void Changes::clip_by_value(const Variable& variable, double max) {
  const auto clamp = [&](const auto& limit) {
    change_gradient(variable, [=, least = -limit](const Tensor& t) { t.clamp_(least, limit); });
  };
  if (!unscaling_) return clamp(max);
  // An overflow has to stay, for the step to see it.
  const Tensor inverse =
      unscaling_->inverse.to(c10::toRealValueType(working_dtype(variable.weight)));
  clamp(
      (max / inverse).masked_fill_(unscaling_->is_skipped, INFINITY).to(variable.weight.device()));
}

void Changes::clip_by_norm(const Variable& variable, double max, Tensor norm) {
  // A norm of NaN clips nothing.
  if (unscaling_) norm = norm.masked_fill(unscaling_->is_skipped, NAN);
  const auto scale_by = [&](const auto& scale) {
    change_gradient(variable, [=](const Tensor& t) { t.mul_(scale); });
  };
  if (variable.weight.is_cpu()) {
    if (const double scale = max / (norm.item<double>() + kernels::kNormEpsilon); scale < 1) {
      scale_by(scale);
    }
  } else {
    const Tensor scale = max / (norm.to(variable.weight.device()) + kernels::kNormEpsilon);
    scale_by(at::where(scale < 1, scale, 1));
  }
}

void Changes::step(const Variable& variable, const Rule& rule, const Tensor& settings,
                   const Tensor& total_steps) {
  const State* state = variable.state.get();
  const Tensor row = settings[variable.row].to(variable.weight.device());
  const auto add = [&](auto factors) {
    changes_.push_back(
        Update(variable, rule, std::move(factors), scratch_, total_steps, unscaling_));
  };
  // Plain SGD has no count, and needs none.
  const Tensor& steps = state->steps;
  if (row.is_cpu()) {
    const double* values = row.const_data_ptr<double>();
    const double stored = steps.defined() ? steps.item<double>() : 0;
    double& count = cpu_steps_.try_emplace(state, stored).first->second;
    add(Factors<double>(rule, values[0], values[1], values[2], count));
  } else {
    const Tensor stored = steps.defined() ? steps.to(at::kDouble) : row.new_zeros({});
    Tensor& count = gpu_steps_.try_emplace(state, stored).first->second;
    add(Factors<Tensor>(rule, row[0], row[1], row[2], count));
  }
}

void Changes::apply() const {
  for (const auto& change : changes_) change();
}

}  // namespace tchk::optim::stock
