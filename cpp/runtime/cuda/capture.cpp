#include <c10/cuda/CUDAException.h>

#include <condition_variable>
#include <mutex>

#include "cpp/runtime/cuda/exit.h"
#include "cpp/runtime/cuda/gpu.h"

namespace tchk::gpu {
namespace {

struct CaptureState {
  // Never held during a clean-up, so that a slow one does not hold up a quick one.
  std::mutex mutex;
  std::condition_variable changed;
  bool under_way = false;
  int running_cleanups = 0;
  std::vector<Cleanup> deferred;
};

// Never destroyed: tensors can be freed while the process exits.
CaptureState& capture_state() {
  static auto* state = new CaptureState;
  return *state;
}

thread_local bool holds_capture_turn = false;

// Releases `lock` while it runs them.
void run_cleanups(std::unique_lock<std::mutex>& lock, c10::ArrayRef<Cleanup> cleanups) {
  CaptureState& state = capture_state();
  ++state.running_cleanups;
  lock.unlock();
  for (const Cleanup& cleanup : cleanups) {
    try {
      if (const ExitDelay delay; delay) cleanup();
    } catch (const std::exception&) {
      // Only a device fault gets here, and the next op reports that.
    }
  }
  lock.lock();
  --state.running_cleanups;
  state.changed.notify_all();
}

}  // namespace

CaptureTurn::CaptureTurn() {
  CaptureState& state = capture_state();
  std::unique_lock lock(state.mutex);
  state.changed.wait(lock, [&] { return !state.under_way; });
  state.under_way = holds_capture_turn = true;
  state.changed.wait(lock, [&] { return state.running_cleanups == 0; });
}

CaptureTurn::~CaptureTurn() {
  CaptureState& state = capture_state();
  std::unique_lock lock(state.mutex);
  state.under_way = holds_capture_turn = false;
  run_cleanups(lock, std::exchange(state.deferred, {}));
}

bool CaptureTurn::held_by_this_thread() { return holds_capture_turn; }

void outside_capture(Cleanup cleanup) {
  CaptureState& state = capture_state();
  std::unique_lock lock(state.mutex);
  if (state.under_way) return state.deferred.push_back(std::move(cleanup));
  run_cleanups(lock, cleanup);
}

void unless_capturing(const Cleanup& cleanup) {
  CaptureState& state = capture_state();
  std::unique_lock lock(state.mutex);
  if (!state.under_way) run_cleanups(lock, cleanup);
}

bool is_capturing(c10::cuda::CUDAStream stream) {
  // The default stream cannot capture, and most calls are on it.
  if (stream.stream() == nullptr) return false;
  const c10::cuda::CUDAGuard guard(stream.device_index());
  cudaStreamCaptureStatus status;
  C10_CUDA_CHECK(cudaStreamIsCapturing(stream, &status));
  return status != cudaStreamCaptureStatusNone;
}

}  // namespace tchk::gpu
