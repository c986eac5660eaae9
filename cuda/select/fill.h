// Writes one value to every element of a view.
#pragma once

#include "cuda/core/layout.h"

namespace tchk::kernels {

TCHK_LAUNCHER(fill(void* target, const Layout<1>& layout, int width, const Pattern& value,
                   Stream stream));

}  // namespace tchk::kernels
