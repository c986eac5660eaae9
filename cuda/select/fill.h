// Writes one value to every element of a view.
#pragma once

#include "cuda/core/layout.h"

namespace tchk::kernels {

TCHK_LAUNCHER(fill(void* target, const Layout<1>& layout, int width, const Pattern& value,
                   Stream stream));
// The same, with a value that is one element in GPU memory.
TCHK_LAUNCHER(fill_from(void* target, const Layout<1>& layout, int width, const void* value,
                        Stream stream));

}  // namespace tchk::kernels
