// Copies arrays from the GPU, to pinned host memory or within it, many small ones in a launch.
#pragma once

#include "cuda/core/launch.h"

namespace tchk::kernels {

// An array of `length` items, each `width` bytes.
struct ArrayCopy {
  const void* source;
  void* target;
  int64_t length;
  int width;
  // If not null, a count on the device beyond which items are left uncopied.
  const int64_t* count;
};

TCHK_LAUNCHER(copy_arrays(const ArrayCopy* arrays, int length, Stream stream));

}  // namespace tchk::kernels
