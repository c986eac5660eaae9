// Plain copies between the GPU and pinned host memory.
#pragma once

#include <cstddef>

#include "cuda/launch.h"

namespace tchk::kernels {

// An array of `length` items, each `width` bytes.
struct Download {
  const void* source;
  void* target;
  int64_t length;
  int width;
  // If not null, a count on the device beyond which items are left uncopied.
  const int64_t* count;
};

Status download(const Download* arrays, int length, Stream stream);
// By the copy engine, in either direction or within the GPU.
Status copy_bytes(void* target, const void* source, size_t bytes, Stream stream);

}  // namespace tchk::kernels
