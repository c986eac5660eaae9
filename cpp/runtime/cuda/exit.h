// Keeps clean-ups out of CUDA and libtorch while the process exits and those shut down. Our exit
// handler waits for the clean-ups under way. Later ones are skipped, and leak what they would free.
#pragma once

#include "cpp/runtime/exit.h"

namespace tchk::gpu {

// Exit handlers run in reverse order, so ours must be registered after CUDA has started. And it
// must be registered before the exit can begin, so by whoever makes a thing that needs a clean-up.
void register_exit_handler();

// Holds the exit back while it lives. False if it is too late for that.
class ExitDelay {
 public:
  ExitDelay() = default;
  ~ExitDelay() {
    if (is_held_) runtime::allow_exit();
  }
  ExitDelay(const ExitDelay&) = delete;
  ExitDelay& operator=(const ExitDelay&) = delete;

  explicit operator bool() const { return is_held_; }

 private:
  bool is_held_ = runtime::delay_exit();
};

}  // namespace tchk::gpu
