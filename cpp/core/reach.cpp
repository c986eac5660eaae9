#include "cpp/core/reach.h"

#include <ATen/ExpandUtils.h>

#include "cpp/core/elements.h"
#include "cpp/core/views.h"
#include "cpp/runtime/devices.h"
#include "cpp/runtime/host_memory.h"
#include "cuda/core/tuning.h"

namespace tchk {

bool is_reachable(const Tensor& t, c10::Device device) {
  return is_aligned(t) &&
         (t.is_cpu() ? runtime::mapped_address(t) != nullptr : t.device() == device);
}

bool is_worth_reaching(const Tensor& t, c10::Device device) {
  if (!is_reachable(t, device)) return false;
  if (t.is_cuda() || t.is_non_overlapping_and_dense()) return true;
  return layout_of(t).ordered_by(0).run_length(0) * t.element_size() >= tuning::kMinPcieRunBytes;
}

Outcome<> share_gpu(TensorPtrs tensors) {
  const c10::Device device = tensors.front()->device();
  TCHK_TRY(covers_device(device));
  for (const Tensor* t : tensors) {
    if (t->device() != device) return Decline::kDevice;
    if (!is_aligned(*t)) return Decline::kLayout;
  }
  return kOk;
}

Outcome<> covers_device(c10::Device device) {
  return ok_if(runtime::has_kernels(device),
               device.is_cuda() ? Decline::kNoKernels : Decline::kDevice);
}

Outcome<> covers_update(const Tensor& target, TensorPtrs inputs) {
  for (const Tensor* input : inputs) {
    if (input == nullptr) continue;
    TCHK_TRY(share_gpu({&target, input}));
    if (!at::is_expandable_to(input->sizes(), target.sizes())) return Decline::kShape;
    if (!is_apart_or_same(target, *input)) return Decline::kOverlap;
  }
  return ok_if(!may_overlap_itself(target), Decline::kOverlap);
}

}  // namespace tchk
