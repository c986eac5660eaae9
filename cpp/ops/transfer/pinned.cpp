#include "cpp/ops/transfer/pinned.h"

#include <ATen/EmptyTensor.h>
#include <ATen/ops/empty.h>
#include <c10/core/CPUAllocator.h>

#include "cpp/core/checks.h"
#include "cpp/runtime/capture.h"
#include "cpp/runtime/devices.h"
#include "cpp/runtime/error.h"
#include "cpp/runtime/host_memory.h"

namespace tchk {

void pin_in_place(const Tensor& t) {
  require_data(t, "t");
  if (!t.is_cpu()) invalid("`t` must be on the CPU, but is on ", t.device());
  runtime::refuse_in_capture("touches host memory");
  if (runtime::is_available()) runtime::pin(t);
}

Tensor pinned_zeros(at::IntArrayRef sizes, at::ScalarType dtype) {
  const size_t bytes = at::detail::computeStorageNbytesContiguous(sizes, c10::elementSize(dtype));
  c10::Storage storage(c10::Storage::use_byte_size_t(), bytes, runtime::allocate_zeros(bytes),
                       c10::GetCPUAllocator(), /*resizable=*/true);
  Tensor t = at::empty({0}, dtype);
  t.unsafeGetTensorImpl()->set_storage_keep_dtype(std::move(storage));
  t.unsafeGetTensorImpl()->set_sizes_contiguous(sizes);
  pin_in_place(t);
  return t;
}

}  // namespace tchk
