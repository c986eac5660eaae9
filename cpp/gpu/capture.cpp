#include <c10/cuda/CUDAException.h>

#include <condition_variable>
#include <mutex>

#include "cpp/gpu/gpu.h"

namespace tchk::gpu {
namespace {

struct CaptureState {
  // Recursive because a cleanup can free a tensor, whose deleter comes back here.
  std::recursive_mutex mutex;
  std::condition_variable_any ended;
  bool under_way = false;
  std::vector<std::function<void()>> deferred;
};

// Never destroyed: tensors can be freed while the process exits.
CaptureState& capture_state() {
  static auto* state = new CaptureState;
  return *state;
}

thread_local bool holds_capture_turn = false;

void run_cleanup(const std::function<void()>& cleanup) {
  try {
    cleanup();
  } catch (const std::exception&) {
    // Only a device fault gets here, and the next op reports that.
  }
}

}  // namespace

CaptureTurn::CaptureTurn() {
  CaptureState& state = capture_state();
  std::unique_lock lock(state.mutex);
  state.ended.wait(lock, [&] { return !state.under_way; });
  state.under_way = holds_capture_turn = true;
}

CaptureTurn::~CaptureTurn() {
  CaptureState& state = capture_state();
  const std::lock_guard lock(state.mutex);
  state.under_way = holds_capture_turn = false;
  for (const auto& cleanup : std::exchange(state.deferred, {})) run_cleanup(cleanup);
  state.ended.notify_one();
}

bool CaptureTurn::held_by_this_thread() { return holds_capture_turn; }

void outside_capture(std::function<void()> cleanup) {
  CaptureState& state = capture_state();
  const std::lock_guard lock(state.mutex);
  if (state.under_way) return state.deferred.push_back(std::move(cleanup));
  run_cleanup(cleanup);
}

bool is_capturing(cudaStream_t stream) {
  // The default stream cannot capture, and most calls are on it.
  if (stream == nullptr) return false;
  cudaStreamCaptureStatus status;
  C10_CUDA_CHECK(cudaStreamIsCapturing(stream, &status));
  return status != cudaStreamCaptureStatusNone;
}

}  // namespace tchk::gpu
