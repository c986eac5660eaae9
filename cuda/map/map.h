// target = f(inputs), element by element, over any strides.
//
// A layout has the target as operand 0, and then the inputs. The target must not overlap itself,
// and each input must be apart from it or be the very same elements.
#pragma once

#include "cuda/core/layout.h"

namespace tchk::kernels {

// The dtypes that kernels convert and compute in, in the order of `width_of`.
enum class Dtype : uint8_t { kBool, kU8, kF16, kBf16, kF32, kI32, kI64 };

constexpr int width_of(Dtype dtype) {
  constexpr int kWidths[] = {1, 1, 2, 2, 4, 4, 8};
  return kWidths[static_cast<int>(dtype)];
}

// Comparisons give 1 or 0.
enum class Operator : uint8_t { kAdd, kMul, kDiv, kEq, kNe, kLt, kLe, kGt, kGe };

// target = a op b, in aten's steps: both inputs are rounded to `common`, the op is done in f32, and
// its result is rounded to `common` and then to `target`. All four dtypes are floats, except that
// a comparison's target may be bool.
struct Formula {
  Operator op;
  Dtype target = Dtype::kF32, a = target, b = target, common = target;
  // kAdd is a + alpha * b, with one rounding.
  float alpha = 1;
  // With no tensor for it, b is `constant`, which is not rounded.
  bool b_is_constant = false;
  float constant = 0;
};

// Moves bits, so a NaN keeps its payload.
TCHK_LAUNCHER(copy(void* target, const void* source, const Layout<2>& layout, int width,
                   Stream stream));
TCHK_LAUNCHER(cast(void* target, Dtype to, const void* source, Dtype from, const Layout<2>& layout,
                   Stream stream));
TCHK_LAUNCHER(compute(const Formula& formula, void* target, const void* a, const void* b,
                      const Layout<3>& layout, Stream stream));

}  // namespace tchk::kernels
