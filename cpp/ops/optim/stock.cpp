#include "cpp/ops/optim/stock.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/linalg_vector_norm.h>
#include <ATen/ops/maximum.h>
#include <ATen/ops/pow.h>
#include <ATen/ops/where.h>

#include <cmath>

namespace tchk::optim::stock {
namespace {

// The rules are written once, for two kinds of number. The CPU can read its settings as doubles.
// A GPU's stay there as tensors of no dimensions, so no branch can depend on them.

bool may_be_nonzero(double number) { return number != 0; }
bool may_be_nonzero(const Tensor&) { return true; }

double one_if_nonzero(double number) { return number != 0; }
Tensor one_if_nonzero(const Tensor& number) { return number.ne(0).to(at::kDouble); }

double power(double base, double exponent) { return std::pow(base, exponent); }
template <class Base>
Tensor power(const Base& base, const Tensor& exponent) {
  return at::pow(base, exponent);
}

double root(double number) { return std::sqrt(number); }
Tensor root(const Tensor& number) { return number.sqrt(); }

// Returns the new count.
double advance(const Tensor& steps, double by) { return *steps.mutable_data_ptr<int64_t>() += by; }
Tensor advance(const Tensor& steps, const Tensor& by) {
  return steps.add_(by.to(at::kLong)).to(at::kDouble);
}

Tensor plus_scaled(const Tensor& t, const Tensor& x, double scale) { return t.add(x, scale); }
Tensor plus_scaled(const Tensor& t, const Tensor& x, const Tensor& scale) {
  return t.addcmul(x, scale);
}

void add_scaled(const Tensor& t, const Tensor& x, double scale) { t.add_(x, scale); }
void add_scaled(const Tensor& t, const Tensor& x, const Tensor& scale) { t.addcmul_(x, scale); }

void add_quotient(const Tensor& t, const Tensor& a, const Tensor& b, double scale) {
  t.addcdiv_(a, b, scale);
}
void add_quotient(const Tensor& t, const Tensor& a, const Tensor& b, const Tensor& scale) {
  t.addcmul_(a / b, scale);
}

Tensor choose(double flag, const Tensor& a, const Tensor& b) { return flag != 0 ? a : b; }
Tensor choose(const Tensor& flag, const Tensor& a, const Tensor& b) {
  return at::where(flag.ne(0), a, b);
}

// One variable's update. Its tensors are real, and in the working dtype.
template <class Number>
struct Update {
  const Rule& rule;
  const State& state;
  Tensor weight, gradient;
  Number lr, momentum, weight_decay;

  Tensor with_decay() const {
    return may_be_nonzero(weight_decay) ? plus_scaled(gradient, weight, weight_decay) : gradient;
  }

  void sgd() const {
    Tensor direction = with_decay();
    if (!state.buffers.empty() && may_be_nonzero(momentum)) {
      // With no momentum the buffer stays as it is. Its first gradient is not dampened.
      const Tensor mean = as_real(state.buffers[0]);
      const Number is_on = one_if_nonzero(momentum);
      const Number is_later = one_if_nonzero(advance(state.steps, is_on) - 1);
      mean.mul_(momentum + (1 - is_on));
      add_scaled(mean, direction, is_on * (1 - rule.dampening * is_later));
      direction =
          rule.nesterov ? plus_scaled(direction, mean, momentum) : choose(is_on, mean, direction);
    }
    add_scaled(weight, direction, -lr);
  }

  void adam(const Number& steps) const {
    const bool decays_weight = rule.algorithm == Algorithm::kAdamW;
    if (decays_weight && may_be_nonzero(weight_decay)) weight.mul_(1 - lr * weight_decay);
    const Tensor g = decays_weight ? gradient : with_decay();
    const Tensor mean = as_real(state.buffers[0]), square = as_real(state.buffers[1]);
    add_scaled(mean.mul_(momentum), g, 1 - momentum);
    square.mul_(rule.beta2).addcmul_(g, g, 1 - rule.beta2);
    Tensor largest = as_real(state.buffers.back());
    if (rule.amsgrad) at::maximum_out(largest, largest, square);
    const Tensor scale = largest.sqrt().div_(root(1 - power(rule.beta2, steps))).add_(rule.eps);
    add_quotient(weight, mean, scale, lr / (power(momentum, steps) - 1));
  }
};

Tensor in_working_dtype(const Tensor& t, const Variable& variable) {
  return t.to(working_dtype(variable.weight)).resolve_conj();
}

// Has `change` work on `t`, or on a copy in the working dtype that is then rounded back.
template <class Change>
void change_in_place(const Tensor& t, const Variable& variable, const Change& change) {
  const Tensor working = in_working_dtype(t, variable);
  change(as_real(working));
  if (!working.is_same(t)) t.copy_(working);
}

}  // namespace

Tensor gradient_norm(const Variable& variable) {
  return at::linalg_vector_norm(in_working_dtype(variable.gradient(), variable));
}

void clip_by_value(const Variable& variable, double max) {
  change_in_place(variable.gradient(), variable, [&](const Tensor& t) { t.clamp_(-max, max); });
}

void clip_by_norm(const Variable& variable, double max, const Tensor& norm) {
  const Tensor& gradient = variable.gradient();
  const auto scale_by = [&](const auto& scale) {
    change_in_place(gradient, variable, [&](const Tensor& t) { t.mul_(scale); });
  };
  if (gradient.is_cpu()) {
    if (const double scale = max / (norm.item<double>() + kernels::kNormEpsilon); scale < 1) {
      scale_by(scale);
    }
  } else {
    const Tensor scale = max / (norm.to(gradient.device()) + kernels::kNormEpsilon);
    scale_by(at::where(scale < 1, scale, 1));
  }
}

void step(const Variable& variable, const Rule& rule, const Tensor& settings) {
  const State& state = *variable.state;
  const Tensor row = settings[variable.row].to(variable.weight.device());
  const Tensor gradient = as_real(in_working_dtype(variable.gradient(), variable));
  const bool is_sgd = rule.algorithm == Algorithm::kSgd;
  change_in_place(variable.weight, variable, [&](const Tensor& weight) {
    if (weight.is_cpu()) {
      const double* values = row.const_data_ptr<double>();
      const Update<double> update = {rule,      state,     weight,   gradient,
                                     values[0], values[1], values[2]};
      is_sgd ? update.sgd() : update.adam(advance(state.steps, 1));
    } else {
      const Update<Tensor> update = {rule, state, weight, gradient, row[0], row[1], row[2]};
      is_sgd ? update.sgd() : update.adam(state.steps.add_(1).to(at::kDouble));
    }
  });
}

}  // namespace tchk::optim::stock
