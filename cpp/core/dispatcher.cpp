#include "cpp/core/dispatcher.h"

#include <c10/core/GradMode.h>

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

Outcome<> can_skip_dispatcher(TensorPtrs operands) {
  const auto modes = c10::impl::tls_local_dispatch_key_set().included_ - c10::default_included_set;
  if (modes.highestFunctionalityKey() != c10::DispatchKey::Undefined) return Decline::kAutograd;
  for (const Tensor* t : operands) {
    if (autograd_would_record(*t)) return Decline::kAutograd;
  }
  return store_their_values(operands);
}

bool autograd_would_record(const Tensor& t) {
  return (t.requires_grad() && c10::GradMode::is_enabled()) || t._fw_grad(/*level=*/0).defined();
}

void bump_version(const Tensor& t) { t.unsafeGetTensorImpl()->bump_version(); }

}  // namespace tchk
