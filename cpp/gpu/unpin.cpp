#include "cpp/gpu/unpin.h"

#include <pthread.h>

#include <chrono>
#include <mutex>
#include <thread>

#include "cpp/gpu/contexts.h"
#include "cpp/gpu/gpu.h"

namespace tchk::gpu {
namespace {

// Registrations are raw pointers here, because one that cannot be unpinned has to leak.
struct Retired {
  std::mutex mutex;
  std::vector<Registration*> registrations;
  size_t bytes = 0;
  bool has_thread = false;

  void push(Registration* registration) {
    registrations.push_back(registration);
    bytes += registration->bytes;
  }

  Registration* pop() {
    Registration* last = registrations.back();
    registrations.pop_back();
    bytes -= last->bytes;
    return last;
  }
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

bool free_if_idle(Registration* registration) {
  bool is_idle = false;
  unless_capturing([&] {
    is_idle = are_gpus_idle();
    if (is_idle) unpin_and_free(registration);
  });
  return is_idle;
}

// The background thread. It ends when nothing is left.
void free_retired_when_idle() {
  constexpr std::chrono::milliseconds kPause(1);
  pthread_setname_np(pthread_self(), "tchk-unpinner");
  Retired& state = retired();
  std::unique_lock lock(state.mutex);
  while (!state.registrations.empty()) {
    Registration* registration = state.pop();
    lock.unlock();
    const bool is_freed = free_if_idle(registration);
    lock.lock();
    if (is_freed) continue;
    state.push(registration);
    lock.unlock();
    std::this_thread::sleep_for(kPause);
    lock.lock();
  }
  state.has_thread = false;
}

void retire(Registration* registration) {
  Retired& state = retired();
  const std::lock_guard lock(state.mutex);
  state.push(registration);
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
  if (!free_if_idle(registration)) retire(registration);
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
