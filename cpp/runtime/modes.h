// The modes of a thread that change what ops do.
#pragma once

#include <c10/core/AutogradState.h>
#include <c10/core/ScalarType.h>
#include <c10/core/impl/LocalDispatchKeySet.h>

namespace tchk {

// Surrounds code that is captured, or stands in for a replay.
//
// It turns autocast's cache off. A cast from that cache would be missing from a graph, and one put
// there by a capture would hold nothing.
class ModeGuard {
 public:
  ModeGuard();
  // Puts grad mode and autocast back as they were, which tch fails to do after a panic.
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
  bool caches_casts_;
  bool keeps_changes_ = false;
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
  bool cached_casts_;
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
