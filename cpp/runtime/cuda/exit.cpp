#include "cpp/runtime/cuda/exit.h"

#include <c10/cuda/CUDAFunctions.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <cstdlib>
#include <thread>

#include "cpp/runtime/exit.h"

namespace tchk {
namespace {

// Neither has a destructor, so both work to the very end.
std::atomic<bool> is_exiting = false;
std::atomic<int> threads_delaying_exit = 0;
// Only a thread's outermost delay counts, so that an inner one can neither fail nor deadlock.
thread_local int own_exit_delays = 0;

void wait_for_exit_delays() {
  is_exiting = true;
  while (threads_delaying_exit > (own_exit_delays > 0 ? 1 : 0)) {
    std::this_thread::sleep_for(std::chrono::microseconds(100));
  }
}

// NVRTC registers exit handlers while it compiles, and those run before any of ours. But the
// exiting thread's own variables go first of all.
[[maybe_unused]] const bool does_main_thread_wait = [] {
  struct Waiter {
    ~Waiter() { wait_for_exit_delays(); }
  };
  if (syscall(SYS_gettid) != getpid()) return false;
  thread_local const Waiter waiter;
  return true;
}();

}  // namespace

void runtime::renew_exit_handler() { std::atexit(wait_for_exit_delays); }

bool runtime::delay_exit() {
  if (own_exit_delays++ > 0) return true;
  ++threads_delaying_exit;
  if (!is_exiting) return true;
  allow_exit();
  return false;
}

void runtime::allow_exit() {
  if (--own_exit_delays == 0) --threads_delaying_exit;
}

void gpu::register_exit_handler() {
  [[maybe_unused]] static const int registered = [] {
    // Its first call makes a static that clean-ups need, and that must outlive our handler.
    c10::cuda::hasPrimaryContext(0);
    return std::atexit(wait_for_exit_delays);
  }();
}

}  // namespace tchk
