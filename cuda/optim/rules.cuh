// The update of one element. It rounds where libtorch's optimizers do, with their op for each term,
// so no product may be fused into a sum unless it is written so.
#pragma once

#include "cuda/device/convert.cuh"
#include "cuda/optim/optim.h"
#include "cuda/optim/rounding.h"

namespace tchk::kernels {

// An infinite weight that does not decay must not turn into NaN.
__device__ __forceinline__ float with_decay(float gradient, float weight, const Factors& factors) {
  return factors.decay == 0 ? gradient : fmaf(factors.decay, weight, gradient);
}

__device__ __forceinline__ float next_mean(float mean, float gradient, const Factors& factors) {
  return fmaf(factors.gradient_share, gradient, __fmul_rn(mean, factors.momentum));
}

// Each of these returns the new weight, and updates its `kBuffers` buffers.

template <int Buffers>
struct SgdUpdate {
  static constexpr int kBuffers = Buffers;

  explicit SgdUpdate(const Rule& rule) : nesterov(rule.nesterov) {}

  __device__ __forceinline__ float operator()(float weight, float gradient, float* buffers,
                                              const Factors& factors) const {
    float direction = with_decay(gradient, weight, factors);
    if (kBuffers > 0 && factors.momentum != 0) {
      buffers[0] = next_mean(buffers[0], direction, factors);
      direction = nesterov ? fmaf(factors.momentum, buffers[0], direction) : buffers[0];
    }
    return fmaf(-factors.step_size, direction, weight);
  }

  bool nesterov;
};

template <int Buffers>
struct AdamUpdate {
  static constexpr int kBuffers = Buffers;

  explicit AdamUpdate(const Rule& rule)
      : decays_weight(rule.algorithm == Algorithm::kAdamW),
        beta2(rule.beta2),
        square_share(1 - rule.beta2),
        eps(rule.eps) {}

  __device__ __forceinline__ float operator()(float weight, float gradient, float* buffers,
                                              const Factors& factors) const {
    if (decays_weight) {
      weight = __fmul_rn(weight, factors.decay);
    } else {
      gradient = with_decay(gradient, weight, factors);
    }
    buffers[0] = next_mean(buffers[0], gradient, factors);
    buffers[1] = fmaf(square_share, __fmul_rn(gradient, gradient), __fmul_rn(buffers[1], beta2));
    // A NaN stays, which fmaxf would drop.
    if (kBuffers > 2 && !(buffers[1] <= buffers[2])) buffers[2] = buffers[1];
    const float scale = __fmul_rn(sqrtf(buffers[kBuffers - 1]), factors.correction) + eps;
    return fmaf(-factors.step_size, buffers[0] / scale, weight);
  }

  bool decays_weight;
  float beta2, square_share, eps;
};

// `noise` has been through the first part of the hash in rounding.h.
__device__ __forceinline__ float round_at_random(float value, rounding::Format format,
                                                 uint32_t noise) {
  noise = (noise ^ noise >> 16) * rounding::kMixer >> (32 - format.dropped_bits);
  const float lift = fabsf(value) < format.lift ? copysignf(format.lift, value) : 0;
  const uint32_t bits = __float_as_uint(format.lift > 0 ? value + lift : value) + noise;
  float rounded = __uint_as_float(bits >> format.dropped_bits << format.dropped_bits);
  if (format.lift > 0) rounded = copysignf(rounded - lift, value);
  return fabsf(value) < __int_as_float(format.largest) ? rounded : value;
}

// A new weight, ready to be rounded to the nearest in its dtype.
__device__ __forceinline__ float storable(F32Codec, float weight, uint32_t) { return weight; }
__device__ __forceinline__ float storable(Bf16Codec, float weight, uint32_t noise) {
  constexpr rounding::Format kFormat = rounding::kBf16;
  return round_at_random(weight, kFormat, noise);
}
__device__ __forceinline__ float storable(F16Codec, float weight, uint32_t noise) {
  constexpr rounding::Format kFormat = rounding::kF16;
  return round_at_random(weight, kFormat, noise);
}

// Counts the step, and works out its factors.
__device__ __forceinline__ Factors begin_step(const Rule& rule, const Variable& variable) {
  const auto [lr, momentum, weight_decay] = *variable.settings;
  Factors factors = {};
  factors.decay = rule.algorithm == Algorithm::kAdamW ? 1 - lr * weight_decay : weight_decay;
  factors.momentum = momentum;
  if (rule.algorithm == Algorithm::kSgd) {
    // SGD's buffer starts as the first gradient, with no dampening.
    const bool is_first = momentum != 0 && variable.steps && ++*variable.steps == 1;
    factors.gradient_share = is_first ? 1 : 1 - rule.dampening;
    factors.step_size = lr;
  } else {
    const double steps = ++*variable.steps;
    factors.gradient_share = 1 - momentum;
    factors.correction = 1 / sqrt(1 - pow(rule.beta2, steps));
    factors.step_size = lr / (1 - pow(momentum, steps));
  }
  return factors;
}

}  // namespace tchk::kernels
