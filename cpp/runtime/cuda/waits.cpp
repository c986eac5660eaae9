#include "cpp/runtime/waits.h"

#include "cpp/runtime/capture.h"
#include "cpp/runtime/cuda/contexts.h"
#include "cpp/runtime/cuda/gpu.h"
#include "cpp/runtime/error.h"
#include "cpp/runtime/observer.h"

namespace tchk::runtime {

void announce_wait() {
  refuse_in_capture("waits for the GPU");
  switch (c10::cuda::warning_state().get_sync_debug_mode()) {
    case c10::cuda::SyncDebugMode::L_DISABLED:
      return;
    case c10::cuda::SyncDebugMode::L_WARN:
      return c10::cuda::warn_or_error_on_sync();
    default:
      fail(Fault::kWouldWait, "called a synchronizing CUDA operation under SyncDebugMode::Error");
  }
}

bool may_wait(c10::Device device) {
  if (!device.is_cuda()) return true;
  return c10::cuda::warning_state().get_sync_debug_mode() != c10::cuda::SyncDebugMode::L_ERROR &&
         !gpu::CaptureLock::held_by_this_thread() && !is_capturing(device);
}

void set_sync_debug_mode(uint8_t mode) {
  c10::cuda::warning_state().set_sync_debug_mode(static_cast<c10::cuda::SyncDebugMode>(mode));
}

void wait_for_gpus_unless_capturing() {
  if (Observation::is_under_way()) return;
  // The capture of a plan is brief.
  if (const DeviceWait wait; wait) gpu::wait_for_gpus();
}

}  // namespace tchk::runtime
