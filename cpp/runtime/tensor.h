// libtorch's tensor, under the names that every layer uses.
#pragma once

#include <ATen/core/Tensor.h>

namespace tchk {

using at::Tensor;
using TensorPtrs = c10::ArrayRef<const Tensor*>;

inline c10::SmallVector<const Tensor*, 16> pointers_to(c10::ArrayRef<Tensor> tensors) {
  c10::SmallVector<const Tensor*, 16> pointers;
  for (const Tensor& t : tensors) pointers.push_back(&t);
  return pointers;
}

// The address of a storage whose op `fuse` has put off. It is aligned like real memory, and not
// null, which libtorch would refuse before it asked us for the memory.
inline void* const kNoMemoryYet = reinterpret_cast<void*>(512);

// While one of these lives, nothing else gets the address of what it refers to.
using WeakTensor = c10::weak_intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl>;
using WeakStorage = c10::weak_intrusive_ptr<c10::StorageImpl>;

inline WeakTensor weak(const Tensor& t) { return WeakTensor(t.getIntrusivePtr()); }
inline WeakStorage weak_storage(const Tensor& t) { return t.storage().getWeakStorageImpl(); }
// Undefined if it has been dropped.
inline Tensor locked(const WeakTensor& t) { return Tensor(t.lock()); }
// Null if `t` is undefined or sparse.
inline const c10::StorageImpl* storage_of(const Tensor& t) {
  return t.has_storage() ? t.storage().unsafeGetStorageImpl() : nullptr;
}
// One element in host memory, whose value an op can hand to a kernel.
inline bool is_cpu_number(const Tensor& t) {
  return t.is_cpu() && t.numel() == 1 && t.has_storage() && t.storage().data() != nullptr;
}
// A scalar that aten has put in a tensor, to call the op's other overload.
inline bool is_wrapped_number(const Tensor& t) {
  return t.unsafeGetTensorImpl()->is_wrapped_number();
}
// Whether a backward pass adds to the gradient of `t`.
inline bool is_parameter(const Tensor& t) { return t.requires_grad() && t.is_leaf(); }
// Undefined if there is none, or the parameter has been dropped.
inline Tensor gradient_of(const WeakTensor& parameter) {
  const Tensor live = locked(parameter);
  return live.defined() ? live.grad() : live;
}

}  // namespace tchk
