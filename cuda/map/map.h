// target = f(inputs), element by element, over any strides.
//
// A layout has the target as operand 0, and then the inputs. The target must not overlap itself,
// and each input must be apart from it or be the very same elements.
#pragma once

#include "cuda/core/layout.h"
#include "cuda/device/dtype.h"
#include "cuda/device/operator.h"

namespace tchk::kernels {

// target = a op b, as aten does it: both inputs are rounded to `common`, the op is done in f32, and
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

// It is the constant if `data` is null.
struct TensorOrConstant {
  const void* data = nullptr;
  Pattern constant;
};

// The target may overlap itself here.
TCHK_LAUNCHER(fill(void* target, const Layout<1>& layout, int width, const Pattern& value,
                   Stream stream));
// target = mask ? selected : otherwise. Any non-zero byte of the mask is true.
TCHK_LAUNCHER(choose(void* target, const void* mask, const TensorOrConstant& selected,
                     const TensorOrConstant& otherwise, const Layout<4>& layout, int width,
                     Stream stream));
// Moves bits, so a NaN keeps its payload.
TCHK_LAUNCHER(copy(void* target, const void* source, const Layout<2>& layout, int width,
                   Stream stream));
TCHK_LAUNCHER(cast(void* target, Dtype to, const void* source, Dtype from, const Layout<2>& layout,
                   Stream stream));
TCHK_LAUNCHER(compute(const Formula& formula, void* target, const void* a, const void* b,
                      const Layout<3>& layout, Stream stream));

}  // namespace tchk::kernels
