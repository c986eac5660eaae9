#include "cpp/core/host_operands.h"

#include <ATen/EmptyTensor.h>

#include "cpp/core/launch.h"
#include "cpp/core/output.h"
#include "cpp/runtime/host_memory.h"

namespace tchk {

void wait_if_pinned(TensorPtrs tensors, c10::Device device) {
  const auto is_pinned = [](const Tensor* t) { return t->is_cpu() && runtime::mapped_address(*t); };
  if (std::any_of(tensors.begin(), tensors.end(), is_pinned)) Launch(device).wait();
}

kernels::HostSide host_side_of(const Tensor& target, const Tensor* source) {
  if (target.is_cpu()) return kernels::HostSide::kTarget;
  return source && source->is_cpu() ? kernels::HostSide::kSource : kernels::HostSide::kNeither;
}

Tensor pinned_empty(at::IntArrayRef sizes, at::ScalarType dtype) {
  return at::detail::empty_cpu(sizes, dtype, /*pin_memory=*/true);
}

Tensor pinned_empty_like(const Tensor& t) {
  return at::detail::empty_strided_cpu(t.sizes(), dense_strides_like(t), t.scalar_type(),
                                       /*pin_memory=*/true);
}

}  // namespace tchk
