#include "cpp/core/launch.h"

#include <ATen/EmptyTensor.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/empty_strided.h>

#include "cpp/core/elements.h"
#include "cpp/core/host_operands.h"
#include "cpp/runtime/host_memory.h"
#include "cpp/runtime/stream.h"
#include "cuda/core/tuning.h"

namespace tchk {
namespace {

// Allocating through the dispatcher doubles the cost, but it is how a capture or a profiler learns
// of the tensor.
bool is_observed() {
  return at::getStepCallbacksUnlessEmpty(at::RecordScope::FUNCTION).has_value();
}

constexpr c10::DispatchKeySet kCudaKeys(c10::DispatchKey::CUDA);

}  // namespace

void keep_for_current_stream(const Tensor& t) {
  if (t.defined() && t.is_cuda() && t.has_storage()) runtime::keep_for_stream(t, t.device());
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
