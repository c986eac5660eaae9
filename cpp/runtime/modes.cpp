#include "cpp/runtime/modes.h"

#include "cpp/runtime/autocast.h"

namespace tchk {
namespace {

int autocast_depth() {
  at::autocast::increment_nesting();
  return at::autocast::decrement_nesting();
}

}  // namespace

ModeGuard::ModeGuard()
    : autograd_(c10::AutogradState::get_tls_state()),
      keys_(c10::impl::tls_local_dispatch_key_set()),
      autocast_dtype_(at::autocast::get_autocast_dtype(at::kCUDA)),
      autocast_depth_(autocast_depth()),
      caches_casts_(at::autocast::is_autocast_cache_enabled()) {
  at::autocast::set_autocast_cache_enabled(false);
}

ModeGuard::~ModeGuard() {
  at::autocast::set_autocast_cache_enabled(caches_casts_);
  if (keeps_changes_) return;
  c10::AutogradState::set_tls_state(autograd_);
  c10::impl::_force_tls_local_dispatch_key_set(keys_);
  at::autocast::set_autocast_dtype(at::kCUDA, autocast_dtype_);
  while (autocast_depth() > autocast_depth_) at::autocast::decrement_nesting();
}

AutocastGuard::AutocastGuard(c10::ScalarType dtype)
    : was_enabled_(at::autocast::is_autocast_enabled(at::kCUDA)),
      dtype_(at::autocast::get_autocast_dtype(at::kCUDA)),
      cached_casts_(at::autocast::is_autocast_cache_enabled()) {
  at::autocast::set_autocast_enabled(at::kCUDA, dtype != at::kFloat);
  if (dtype != at::kFloat) at::autocast::set_autocast_dtype(at::kCUDA, dtype);
  at::autocast::set_autocast_cache_enabled(false);
}

AutocastGuard::~AutocastGuard() {
  at::autocast::set_autocast_enabled(at::kCUDA, was_enabled_);
  at::autocast::set_autocast_dtype(at::kCUDA, dtype_);
  at::autocast::set_autocast_cache_enabled(cached_casts_);
}

}  // namespace tchk
