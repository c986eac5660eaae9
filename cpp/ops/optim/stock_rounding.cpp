#include "cpp/ops/optim/stock_rounding.h"

#include <ATen/ops/abs.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/copysign.h>

namespace tchk::optim::stock {
namespace {

namespace rounding = kernels::rounding;

// aten has no arithmetic on unsigned words, but signed ones wrap around alike.
int32_t as_signed(uint32_t word) { return static_cast<int32_t>(word); }

void shift_right(const Tensor& words, int bits) {
  words.bitwise_right_shift_(bits).bitwise_and_(as_signed(UINT32_MAX >> bits));
}

}  // namespace

std::optional<Rounding> Rounding::of(const Variable& variable, Scratch& scratch,
                                     const Tensor& total_steps) {
  const at::ScalarType dtype = c10::toRealValueType(variable.weight.scalar_type());
  if (dtype != at::kBFloat16 && dtype != at::kHalf) return std::nullopt;
  const auto row = [&](Scratch::Slot slot) {
    const Tensor t = as_real(scratch.like(variable, slot));
    return t.as_strided({t.numel()}, {1});
  };
  Rounding made;
  made.format_ = dtype == at::kHalf ? rounding::kF16 : rounding::kBf16;
  made.seed_ = total_steps.to(variable.weight.device())
                   .add(1)
                   .to(at::kInt)
                   .mul(as_signed(rounding::kPerStep));
  made.values_ = row(Scratch::kWeight);
  made.magnitudes_ = row(Scratch::kDirection);
  made.lifts_ = row(Scratch::kGradient);
  made.noise_ = row(Scratch::kSpare).view(at::kInt);
  return made;
}

void Rounding::draw() const {
  Tensor noise = noise_;
  at::arange_out(noise, noise.numel()).mul_(as_signed(rounding::kPerElement)).add_(seed_);
  const Tensor high = magnitudes_.view(at::kInt).copy_(noise);
  shift_right(high, 16);
  shift_right(noise.bitwise_xor_(high).mul_(as_signed(rounding::kMixer)),
              32 - format_.dropped_bits);
}

void Rounding::apply() const {
  draw();
  Tensor values = values_, magnitudes = magnitudes_;
  at::abs_out(magnitudes, values);
  const Tensor bits = magnitudes.view(at::kInt);
  noise_.mul_(lifts_.view(at::kInt).copy_(bits).bitwise_and_(INT32_MAX).lt_(format_.largest));
  magnitudes.add_(lifts_.copy_(magnitudes).lt_(format_.lift).mul_(format_.lift));
  bits.add_(noise_).bitwise_and_(-(1 << format_.dropped_bits));
  at::copysign_out(values, magnitudes.sub_(lifts_), values);
}

}  // namespace tchk::optim::stock
