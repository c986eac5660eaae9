#include "cpp/core/launch.h"

#include <ATen/EmptyTensor.h>
#include <ATen/ExpandUtils.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/empty_strided.h>

#include "cpp/core/elements.h"
#include "cpp/core/output.h"
#include "cpp/core/views.h"

namespace tchk {
namespace {

// Allocating through the dispatcher doubles the cost, but it is how a capture or a profiler learns
// of the tensor.
bool is_observed() {
  return at::getStepCallbacksUnlessEmpty(at::RecordScope::FUNCTION).has_value();
}

constexpr c10::DispatchKeySet kCudaKeys(c10::DispatchKey::CUDA);

}  // namespace

bool is_reachable(const Tensor& t, c10::Device device) {
  return is_aligned(t) &&
         (t.is_cpu() ? runtime::mapped_address(t) != nullptr : t.device() == device);
}

bool is_worth_reaching(const Tensor& t, c10::Device device) {
  if (!is_reachable(t, device)) return false;
  if (t.is_cuda() || t.is_non_overlapping_and_dense()) return true;
  return layout_of(t).ordered_by(0).run_length(0) * t.element_size() >=
         tuning::kShortestPcieRunBytes;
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

void keep_for_current_stream(const Tensor& t) {
  if (t.defined() && t.is_cuda() && t.has_storage()) runtime::keep_for_stream(t, t.device());
}

void wait_if_pinned(TensorPtrs tensors, c10::Device device) {
  const auto is_pinned = [](const Tensor* t) { return t->is_cpu() && runtime::mapped_address(*t); };
  if (std::any_of(tensors.begin(), tensors.end(), is_pinned)) Launch(device).wait();
}

void expect_aten_to_wait(const Tensor& t) {
  if (t.is_cuda()) runtime::refuse_in_capture("waits for the GPU");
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

Launch::Launch(c10::Device device)
    : device_(device), guard_(device), stream_(runtime::stream_of(device)) {}

Launch::~Launch() {
  if (!host_memory_.empty()) static_cast<void>(runtime::synchronize(stream_));
}

const void* Launch::read(const Tensor& t) { return t.is_cpu() ? hold_host(t) : t.const_data_ptr(); }

void* Launch::write(const Tensor& t) {
  // This resolves copy-on-write, and so may move the storage.
  void* data = t.mutable_data_ptr();
  return t.is_cpu() ? hold_host(t) : data;
}

void* Launch::hold_host(const Tensor& t) {
  Call::mark(Mark::kCrossesPcie);
  host_memory_.push_back(t.storage());
  void* mapped = runtime::mapped_address(t);
  TORCH_INTERNAL_ASSERT(mapped != nullptr || t.numel() == 0, "a kernel was given pageable memory");
  return mapped;
}

Tensor Launch::empty(at::IntArrayRef sizes, at::ScalarType dtype, at::MemoryFormat format) const {
  if (is_observed()) return at::empty(sizes, at::device(device_).dtype(dtype), format);
  return at::detail::empty_generic(sizes, c10::GetAllocator(at::kCUDA), kCudaKeys, dtype, format);
}

Tensor Launch::empty(at::IntArrayRef sizes, at::IntArrayRef strides, at::ScalarType dtype) const {
  if (is_observed()) return at::empty_strided(sizes, strides, at::device(device_).dtype(dtype));
  return at::detail::empty_strided_generic(sizes, strides, c10::GetAllocator(at::kCUDA), kCudaKeys,
                                           dtype);
}

void* Launch::scratch(size_t bytes) {
  return scratch_.emplace_back(c10::GetAllocator(at::kCUDA)->allocate(bytes)).get();
}

Tensor Launch::snapshot(const Tensor& t) {
  if (t.is_cuda()) return t.to(device_);
  return snapshots_.emplace_back(with_signs_of(t, pinned_empty_like(t)).copy_(t));
}

void Launch::wait() {
  runtime::check(runtime::synchronize(stream_));
  forget_host_memory();
}

EventPtr Launch::record() {
  EventPtr event = runtime::record(device_);
  // Only now that the device is known to work: libtorch aborts if it cannot guard a block it frees.
  for (const Tensor& snapshot : snapshots_) runtime::keep_for_stream(snapshot, device_);
  forget_host_memory();
  return event;
}

}  // namespace tchk
