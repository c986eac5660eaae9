// The parts of activations that are too long for a row of src/fusion/table.rs, or that rows share.
// The order of their steps decides the bits. Where two products meet in a sum, the compiler could
// contract either, so `__fmul_rn` marks the one that aten rounds.
#pragma once

namespace tchk::fused {

constexpr float kSqrtHalf = 0.70710678118654752440;
constexpr float kSqrtTwoOverPi = 0.79788456080286535588;
constexpr float kGeluCubic = 0.044715;

__device__ inline float sigmoid(float x) { return 1 / (1 + expf(-x)); }

__device__ inline float mish_tanh(float x) { return tanhf(log1pf(expf(x))); }

// It keeps a NaN.
__device__ inline float relu6(float x) { return x < 0 ? 0 : x > 6 ? 6 : x; }

__device__ inline float gelu_slope(float x) {
  const float density = expf(-0.5f * x * x) * (kSqrtTwoOverPi / 2);
  return 0.5f * (1 + erff(x * kSqrtHalf)) + __fmul_rn(x, density);
}

__device__ inline float gelu_tanh(float x) {
  return tanhf(kSqrtTwoOverPi * (x + kGeluCubic * (x * x * x)));
}

__device__ inline float gelu_tanh_slope(float x) {
  const float t = gelu_tanh(x), inner_slope = kSqrtTwoOverPi * (1 + 3 * kGeluCubic * (x * x));
  return 0.5f * (1 + t) + __fmul_rn(0.5f * x * (1 - t * t), inner_slope);
}

}  // namespace tchk::fused
