// The numbers on which our kernels are most likely to differ from aten's.
#pragma once

#include <limits>

namespace tchk::install {

using Limits = std::numeric_limits<float>;

// clang-format off
constexpr float kHardValues[] = {
    0.0f, -0.0f, Limits::infinity(), -Limits::infinity(), Limits::quiet_NaN(), -Limits::quiet_NaN(),
    // Subnormal in f32, bf16 and f16, and least in f32.
    Limits::denorm_min(), -0x1p-130f, 0x1.8p-23f, Limits::min(),
    // At the ends of f16, f32, u8, i32 and i64.
    65504.0f, 65520.0f, Limits::max(), 255.5f, -1.5f, 0x1p31f, -0x1p31f, 0x1p63f,
    // Ties for bf16 and f16.
    0x1.01p0f, 0x1.03p0f, 0x1.002p0f, 0x1.006p0f,
    // Their products and quotients show a fused multiply-add, or a reciprocal.
    0x1.001p0f, 1.0f, -1.0f, 0.1f, 0.3f, 1.0f / 3, 41.0f, 7.0f, 1.1e10f, -2.5e-5f,
};
// clang-format on

}  // namespace tchk::install
