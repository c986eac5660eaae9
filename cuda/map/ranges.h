// Copies many ranges of bytes within the GPU in one launch.
#pragma once

#include "cuda/core/launch.h"

namespace tchk::kernels {

struct RangeCopy {
  void* target;
  const void* source;
  size_t bytes;
};

// Each target is as far past a multiple of kVectorBytes as its source, and overlaps no other range.
TCHK_LAUNCHER(copy_ranges(const RangeCopy* ranges, size_t count, Stream stream));

}  // namespace tchk::kernels
