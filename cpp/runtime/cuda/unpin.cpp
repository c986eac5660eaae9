#include "cpp/runtime/cuda/unpin.h"

#include <pthread.h>

#include <chrono>
#include <deque>
#include <mutex>
#include <thread>

#include "cpp/runtime/cuda/contexts.h"
#include "cpp/runtime/cuda/gpu.h"

namespace tchk::gpu {
namespace {

// Registrations are raw pointers here, because one that cannot be unpinned has to leak.
struct Retired {
  // Null tells the background thread to end.
  Registration* next_for_thread() {
    const std::lock_guard lock(mutex);
    has_thread = !registrations.empty();
    return has_thread ? registrations.front() : nullptr;
  }

  // False if another thread has taken it.
  bool take(Registration* oldest) {
    const std::lock_guard lock(mutex);
    if (registrations.empty() || registrations.front() != oldest) return false;
    registrations.pop_front();
    bytes -= oldest->bytes;
    return true;
  }

  std::mutex mutex;
  std::deque<Registration*> registrations;
  size_t bytes = 0;
  bool has_thread = false;
};

// Never destroyed: tensors can be freed while the process exits.
Retired& retired() {
  static auto* state = new Retired;
  return *state;
}

void unpin_and_free(Registration* registration) {
  const AnyContext context;
  if (cudaHostUnregister(registration->host) != cudaSuccess) cudaGetLastError();
  delete registration;
}

// Returns whether it ran `cleanup`.
bool if_gpus_are_idle(const Cleanup& cleanup) {
  bool are_idle = false;
  unless_capturing([&] {
    are_idle = are_gpus_idle();
    if (are_idle) cleanup();
  });
  return are_idle;
}

// The background thread.
void free_retired_when_idle() {
  constexpr std::chrono::milliseconds kPause(1);
  pthread_setname_np(pthread_self(), "tchk-unpinner");
  // A registration stays listed until it can be freed, so that `wait_and_free_retired` finds it.
  while (Registration* registration = retired().next_for_thread()) {
    const auto free = [&] {
      if (retired().take(registration)) unpin_and_free(registration);
    };
    if (!if_gpus_are_idle(free)) std::this_thread::sleep_for(kPause);
  }
}

void retire(Registration* registration) {
  Retired& state = retired();
  const std::lock_guard lock(state.mutex);
  state.registrations.push_back(registration);
  state.bytes += registration->bytes;
  if (!can_tell_if_gpus_are_idle()) return;
  try {
    if (!state.has_thread) std::thread(free_retired_when_idle).detach();
    state.has_thread = true;
  } catch (const std::system_error&) {
    // The memory stays retired, for the next thread that does start.
  }
}

}  // namespace

void release_registration(void* context) {
  auto* registration = static_cast<Registration*>(context);
  if (!registration->owner) {
    return outside_capture([registration] {
      wait_for_gpus();
      unpin_and_free(registration);
    });
  }
  if (registration->is_always_retired || !if_gpus_are_idle([&] { unpin_and_free(registration); })) {
    retire(registration);
  }
}

size_t retired_bytes() {
  const std::lock_guard lock(retired().mutex);
  return retired().bytes;
}

void wait_and_free_retired() {
  std::unique_lock lock(retired().mutex);
  // Taken first, since the wait covers only the work that was queued before it.
  const auto registrations = std::exchange(retired().registrations, {});
  retired().bytes = 0;
  lock.unlock();
  wait_for_gpus();
  for (Registration* registration : registrations) unpin_and_free(registration);
}

}  // namespace tchk::gpu
