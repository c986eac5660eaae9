#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAGraphsC10Utils.h>

#include <condition_variable>
#include <mutex>

#include "cpp/runtime/capture.h"
#include "cpp/runtime/cuda/exit.h"
#include "cpp/runtime/cuda/gpu.h"
#include "cpp/runtime/error.h"
#include "cpp/runtime/obstacle.h"
#include "cpp/runtime/waits.h"

namespace tchk::gpu {
namespace {

struct CaptureState {
  bool is_free() const { return !under_way && held_device_waits == 0; }

  // Never held during a clean-up, so that a slow one does not hold up a quick one.
  std::mutex mutex;
  std::condition_variable changed;
  bool under_way = false;
  // A DeviceWait counts as one.
  int running_cleanups = 0;
  // Those that wait for a capture to end, which the next must not overtake.
  int held_device_waits = 0;
  std::vector<Cleanup> deferred;
};

// Never destroyed: tensors can be freed while the process exits.
CaptureState& capture_state() {
  static auto* state = new CaptureState;
  return *state;
}

thread_local bool holds_capture_lock = false;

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

CaptureLock::CaptureLock() {
  CaptureState& state = capture_state();
  std::unique_lock lock(state.mutex);
  state.changed.wait(lock, [&] { return state.is_free(); });
  state.under_way = holds_capture_lock = true;
  state.changed.wait(lock, [&] { return state.running_cleanups == 0; });
}

CaptureLock::CaptureLock(std::try_to_lock_t) {
  CaptureState& state = capture_state();
  std::unique_lock lock(state.mutex);
  is_held_ = is_granted_ = state.is_free();
  if (!is_held_) return;
  state.under_way = holds_capture_lock = true;
  // A busy program may always have one running. But that may in turn need a lock of the caller's.
  constexpr std::chrono::milliseconds kPatience(250);
  is_granted_ =
      state.changed.wait_for(lock, kPatience, [&] { return state.running_cleanups == 0; });
}

CaptureLock::~CaptureLock() {
  if (!is_held_) return;
  CaptureState& state = capture_state();
  std::unique_lock lock(state.mutex);
  state.under_way = holds_capture_lock = false;
  state.changed.notify_all();
  run_cleanups(lock, std::exchange(state.deferred, {}));
}

bool CaptureLock::held_by_this_thread() { return holds_capture_lock; }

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

tchk::runtime::DeviceWait::DeviceWait() {
  if (is_thread_capturing()) return;
  constexpr std::chrono::seconds kPatience(5);
  gpu::CaptureState& state = gpu::capture_state();
  std::unique_lock lock(state.mutex);
  ++state.held_device_waits;
  holds_captures_back_ = state.changed.wait_for(lock, kPatience, [&] { return !state.under_way; });
  --state.held_device_waits;
  state.running_cleanups += holds_captures_back_;
  state.changed.notify_all();
}

tchk::runtime::DeviceWait::~DeviceWait() {
  if (!holds_captures_back_) return;
  gpu::CaptureState& state = gpu::capture_state();
  const std::lock_guard lock(state.mutex);
  --state.running_cleanups;
  state.changed.notify_all();
}

namespace tchk::runtime {

bool is_capturing(c10::Device device) {
  return gpu::is_capturing(c10::cuda::getCurrentCUDAStream(device.index()));
}

bool is_thread_capturing() {
  // The stream tells on a backward pass's threads, and in a capture that other code began.
  return gpu::CaptureLock::held_by_this_thread() ||
         (gpu::is_cuda_in_use() && gpu::is_capturing(c10::cuda::getCurrentCUDAStream()));
}

std::shared_ptr<void> relax_capture() {
  if (!is_thread_capturing()) return nullptr;
  return std::make_shared<c10::cuda::CUDAStreamCaptureModeGuard>(cudaStreamCaptureModeRelaxed);
}

void refuse_in_capture(const char* reason) {
  note_obstacle({reason});
  if (is_thread_capturing()) {
    fail(Fault::kNotCapturable, "cannot be captured in a graph, because it ", reason);
  }
}

}  // namespace tchk::runtime
