// Events and streams. They are interfaces so that a build with no CUDA can name them.
#pragma once

#include <c10/core/impl/DeviceGuardImplInterface.h>

#include <memory>
#include <optional>

#include "cpp/runtime/tensor.h"
#include "cuda/core/launch.h"

namespace tchk {

class Event {
 public:
  virtual ~Event() = default;
  virtual c10::Device device() const = 0;
  // Of two events with the same stream key, the one with the lower position ends first.
  virtual uint64_t stream_key() const = 0;
  virtual uint64_t position() const = 0;
  virtual bool is_done() const = 0;
  // Refuses during capture, and honours the sync debug mode if it has to wait.
  virtual void synchronize() const = 0;
  // For a drop: it is never refused, and leaves a device fault for the next op to report.
  virtual void drain() const = 0;
  virtual double milliseconds_since(const Event& start) const = 0;
};
// Null for work that was finished on return.
using EventPtr = std::shared_ptr<Event>;

class Stream {
 public:
  virtual ~Stream() = default;
  virtual c10::Stream unwrap() const = 0;
  int64_t id() const { return unwrap().id(); }
  // The cudaStream_t.
  virtual uintptr_t handle() const = 0;
  // Returns the stream that was current on this one's device.
  virtual std::shared_ptr<Stream> make_current() const = 0;
  virtual EventPtr record() const = 0;
  virtual void wait(const Event& event) const = 0;
  virtual bool is_done() const = 0;
  virtual void synchronize() const = 0;
  // `t` is on a GPU.
  virtual void keep_alive(const Tensor& t) const = 0;
};

// Empty for a device that does not exist, which is for aten to report.
inline std::optional<c10::Stream> current_stream_of(c10::Device device) {
  const auto* backend = c10::impl::getDeviceGuardImpl(device.type());
  if (device.index() >= backend->deviceCount()) return std::nullopt;
  return backend->getStream(device.is_cpu() || device.has_index() ? device : backend->getDevice());
}

namespace runtime {

// These two throw unless `device` is a GPU.
std::shared_ptr<Stream> new_stream(c10::Device device, int32_t priority);
std::shared_ptr<Stream> current_stream(c10::Device device);

void check(kernels::Status status);
kernels::Stream stream_of(c10::Device device);
// Keeps libtorch from reusing the memory under `t` until the current stream is past this point.
// `t` is on the GPU or in one of libtorch's cached pinned blocks.
void keep_for_stream(const Tensor& t, c10::Device device);
// An event at the end of the device's current stream.
EventPtr record(c10::Device device);
void make_stream_wait(c10::Device device, const Event& event);

kernels::Status synchronize(kernels::Stream stream);
// Spins until work on `stream` has replaced a negative word in pinned memory, and returns it.
int64_t await_word(const int64_t* word, kernels::Stream stream);

}  // namespace runtime
}  // namespace tchk
