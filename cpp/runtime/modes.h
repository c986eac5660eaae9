// The modes of a thread that change what ops do.
#pragma once

#include <c10/core/AutogradState.h>
#include <c10/core/ScalarType.h>
#include <c10/core/impl/LocalDispatchKeySet.h>

namespace tchk {

// Surrounds a user's function. Unless that ends well, it puts grad mode and autocast back as they
// were, which tch fails to do after a panic.
class ModeGuard {
 public:
  ModeGuard();
  ~ModeGuard();
  ModeGuard(const ModeGuard&) = delete;
  ModeGuard& operator=(const ModeGuard&) = delete;

  // The code ended well, so it meant the modes that it left.
  void keep_changes() { keeps_changes_ = true; }

 private:
  c10::AutogradState autograd_;
  c10::impl::LocalDispatchKeySet keys_;
  c10::ScalarType autocast_dtype_;
  int autocast_depth_;
  bool keeps_changes_ = false;
};

// Turns autocast's cache off while it lives. A cast from that cache would be missing from a graph,
// and one put there by a capture would hold nothing.
class UncachedCasts {
 public:
  UncachedCasts();
  ~UncachedCasts();
  UncachedCasts(const UncachedCasts&) = delete;
  UncachedCasts& operator=(const UncachedCasts&) = delete;

 private:
  bool were_cached_;
};

// Has this thread's CUDA ops autocast to `dtype` while it lives, or not at all for f32.
//
// It turns autocast's cache off. libtorch has one for the process, keyed by the weight alone, so it
// can hold a cast to another dtype, or of the weight before its last update.
class AutocastGuard {
 public:
  explicit AutocastGuard(c10::ScalarType dtype);
  ~AutocastGuard();
  AutocastGuard(const AutocastGuard&) = delete;
  AutocastGuard& operator=(const AutocastGuard&) = delete;

 private:
  bool was_enabled_;
  c10::ScalarType dtype_;
  UncachedCasts uncached_casts_;
};

// Keeps backward passes off autograd's own threads while it lives.
class BackwardOnThisThread {
 public:
  BackwardOnThisThread() { state().set_multithreading_enabled(false); }
  ~BackwardOnThisThread() { state().set_multithreading_enabled(used_threads_); }
  BackwardOnThisThread(const BackwardOnThisThread&) = delete;
  BackwardOnThisThread& operator=(const BackwardOnThisThread&) = delete;

 private:
  static c10::AutogradState& state() { return c10::AutogradState::get_tls_state(); }

  bool used_threads_ = state().get_multithreading_enabled();
};

}  // namespace tchk
