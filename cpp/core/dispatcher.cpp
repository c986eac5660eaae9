#include "cpp/core/dispatcher.h"

#include <ATen/EmptyTensor.h>
#include <c10/core/GradMode.h>
#include <c10/util/safe_numerics.h>

#include "cpp/compat.h"
#include "cpp/core/elements.h"

namespace tchk {

Outcome<> store_their_values(TensorPtrs operands) {
  for (const Tensor* t : operands) {
    const auto features = t->key_set() - c10::autograd_dispatch_keyset_with_ADInplaceOrView -
                          c10::autocast_dispatch_keyset;
    if (features.highestFunctionalityKey() != c10::DispatchKey::Dense)
      return Decline::kSpecialTensor;
  }
  return kOk;
}

Outcome<> can_stand_in_for_aten(TensorPtrs operands) {
  TCHK_TRY(store_their_values(operands));
  for (const Tensor* t : operands) {
    if (!compat::kHugeTensorsAreKnown && t->numel() >= INT32_MAX) return Decline::kShape;
    if (!compat::kRareDtypesAreKnown && is_rare(t->scalar_type())) return Decline::kDtype;
  }
  return kOk;
}

Outcome<> can_override(TensorPtrs operands) {
  constexpr int64_t kMaxAtenDims = 25;
  TCHK_TRY(can_stand_in_for_aten(operands));
  for (const Tensor* t : operands) {
    if (t->dim() > kMaxAtenDims || storage_needed_by(*t) > t->storage().nbytes())
      return Decline::kShape;
  }
  return kOk;
}

size_t storage_needed_by(const Tensor& t) {
  // Every overridden call asks, and this way is far cheaper. aten's way reports an overflow.
  if (t.is_contiguous() && t.numel() > 0) {
    const uint64_t end = static_cast<uint64_t>(t.storage_offset()) + t.numel();
    uint64_t bytes = 0;
    if (!c10::mul_overflows(end, static_cast<uint64_t>(t.element_size()), &bytes)) return bytes;
  }
  return at::detail::computeStorageNbytes(t.sizes(), t.strides(), t.element_size(),
                                          t.storage_offset());
}

Outcome<> can_skip_dispatcher(TensorPtrs operands) {
  const auto modes = c10::impl::tls_local_dispatch_key_set().included_ - c10::default_included_set;
  if (modes.highestFunctionalityKey() != c10::DispatchKey::Undefined) return Decline::kAutograd;
  for (const Tensor* t : operands) {
    if (autograd_would_record(*t)) return Decline::kAutograd;
  }
  return can_stand_in_for_aten(operands);
}

bool autograd_would_record(const Tensor& t) {
  return (t.requires_grad() && c10::GradMode::is_enabled()) || t._fw_grad(/*level=*/0).defined();
}

void bump_version(const Tensor& t) { t.unsafeGetTensorImpl()->bump_version(); }

}  // namespace tchk
