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
      autocast_depth_(autocast_depth()) {}

ModeGuard::~ModeGuard() {
  if (keeps_changes_) return;
  c10::AutogradState::set_tls_state(autograd_);
  c10::impl::_force_tls_local_dispatch_key_set(keys_);
  at::autocast::set_autocast_dtype(at::kCUDA, autocast_dtype_);
  while (autocast_depth() > autocast_depth_) {
    // As tch does at the end of its outermost scope.
    if (at::autocast::decrement_nesting() == 0) at::autocast::clear_cache();
  }
}

UncachedCasts::UncachedCasts() : were_cached_(at::autocast::is_autocast_cache_enabled()) {
  at::autocast::set_autocast_cache_enabled(false);
}

UncachedCasts::~UncachedCasts() { at::autocast::set_autocast_cache_enabled(were_cached_); }

AutocastGuard::AutocastGuard(c10::ScalarType dtype)
    : was_enabled_(at::autocast::is_autocast_enabled(at::kCUDA)),
      dtype_(at::autocast::get_autocast_dtype(at::kCUDA)) {
  at::autocast::set_autocast_enabled(at::kCUDA, dtype != at::kFloat);
  if (dtype != at::kFloat) at::autocast::set_autocast_dtype(at::kCUDA, dtype);
}

AutocastGuard::~AutocastGuard() {
  at::autocast::set_autocast_enabled(at::kCUDA, was_enabled_);
  at::autocast::set_autocast_dtype(at::kCUDA, dtype_);
}

}  // namespace tchk
