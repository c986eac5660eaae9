#include "cpp/ops/transfer/pinned.h"

#include <ATen/EmptyTensor.h>
#include <ATen/ops/empty.h>
#include <c10/core/CPUAllocator.h>
#include <sys/mman.h>

#include "cpp/core/checks.h"
#include "cpp/runtime/runtime.h"

namespace tchk {
namespace {

// Fresh pages are zero already, and start on a GPU line, which PCIe rewards.
c10::DataPtr map_zero_pages(size_t bytes) {
  if (bytes == 0) return {nullptr, at::kCPU};
  void* pages = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (pages == MAP_FAILED) fail(Fault::kOutOfMemory, "the host cannot allocate ", bytes, " bytes");
  // Only a hint. Huge pages are quicker to pin.
  madvise(pages, bytes, MADV_HUGEPAGE);
  return c10::InefficientStdFunctionContext::makeDataPtr(
      pages, [bytes](void* mapped) { munmap(mapped, bytes); }, at::kCPU);
}

}  // namespace

void pin_in_place(const Tensor& t) {
  require_data(t, "t");
  if (!t.is_cpu()) invalid("`t` must be on the CPU, but is on ", t.device());
  runtime::refuse_in_capture("touches host memory");
  if (runtime::is_available()) runtime::pin(t);
}

Tensor pinned_zeros(at::IntArrayRef sizes, at::ScalarType dtype) {
  const size_t bytes = at::detail::computeStorageNbytesContiguous(sizes, c10::elementSize(dtype));
  c10::Storage storage(c10::Storage::use_byte_size_t(), bytes, map_zero_pages(bytes),
                       c10::GetCPUAllocator(), /*resizable=*/true);
  Tensor t = at::empty({0}, dtype);
  t.unsafeGetTensorImpl()->set_storage_keep_dtype(std::move(storage));
  t.unsafeGetTensorImpl()->set_sizes_contiguous(sizes);
  pin_in_place(t);
  return t;
}

}  // namespace tchk
