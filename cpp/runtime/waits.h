// When the host may wait for the GPU.
#pragma once

#include "cpp/runtime/capture.h"
#include "cpp/runtime/tensor.h"

namespace tchk::runtime {

// Comes before any wait, and before the op changes anything: throws during capture, and honours
// the sync debug mode.
void announce_wait();
// Comes before a fall-back that waits if `t` is on a GPU. aten honours the sync debug mode itself,
// but would spoil a capture.
inline void expect_aten_to_wait(const Tensor& t) {
  if (t.is_cuda()) refuse_in_capture("waits for the GPU");
}
// Whether no capture or sync debug mode forbids a wait on the device's current stream. On the CPU
// none does.
bool may_wait(c10::Device device);
void set_sync_debug_mode(uint8_t mode);
// Waits for every stream of every GPU in use, unless that would spoil a user's capture.
void wait_for_gpus_unless_capturing();

// Surrounds a wait for a whole device, which CUDA refuses while any thread captures. It waits for
// the capture under way to end, and holds later ones back. A user's code in a capture may in turn
// be waiting for this thread, so after some seconds it goes ahead.
class DeviceWait {
 public:
  DeviceWait();
  ~DeviceWait();
  DeviceWait(const DeviceWait&) = delete;
  DeviceWait& operator=(const DeviceWait&) = delete;

  // Whether no capture is under way.
  explicit operator bool() const { return holds_captures_back_; }

 private:
  bool holds_captures_back_ = false;
};

}  // namespace tchk::runtime
