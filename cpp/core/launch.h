// Work on one GPU's current stream, and the memory that it touches.
#pragma once

#include <c10/core/DeviceGuard.h>

#include "cpp/core/call.h"
#include "cpp/runtime/stream.h"

namespace tchk {

// Keeps a GPU tensor's memory from being reused before the current stream is done with it. `t` may
// be any tensor, or undefined.
void keep_for_current_stream(const Tensor& t);

// Tensors that the GPU may write until `event`.
struct Pending {
  EventPtr event;
  std::vector<Tensor> tensors;
};

class Launch {
 public:
  explicit Launch(c10::Device device);
  // Waits for work that may still touch host memory, which only an error leaves behind.
  ~Launch();
  Launch(const Launch&) = delete;
  Launch& operator=(const Launch&) = delete;

  c10::Device device() const { return device_; }
  kernels::Stream stream() const { return stream_; }

  // Where a kernel finds a reachable tensor.
  const void* read(const Tensor& t);
  void* write(const Tensor& t);
  template <class T>
  T* write_as(const Tensor& t) {
    return static_cast<T*>(write(t));
  }
  // Uninitialised tensors on the device.
  Tensor empty(at::IntArrayRef sizes, at::ScalarType dtype,
               at::MemoryFormat format = at::MemoryFormat::Contiguous) const;
  Tensor empty(at::IntArrayRef sizes, at::IntArrayRef strides, at::ScalarType dtype) const;
  // Freed in stream order when the launch ends.
  void* scratch(size_t bytes);
  // A reachable tensor with the present bits and lazy signs of `t`, which may be anywhere.
  Tensor snapshot(const Tensor& t);
  // Looks after a `pinned_empty` tensor as if it were one.
  void adopt_snapshot(const Tensor& t) { snapshots_.push_back(t); }

  // Work that touches host memory ends in one of these three.
  void wait();
  // The caller keeps its host tensors alive until the event. Snapshots look after themselves.
  EventPtr record();
  // The caller has its own way to know when the host memory is free.
  void forget_host_memory() { host_memory_.clear(); }

 private:
  void* hold_host(const Tensor& t);

  c10::Device device_;
  c10::DeviceGuard guard_;
  kernels::Stream stream_;
  c10::SmallVector<c10::DataPtr, 2> scratch_;
  c10::SmallVector<c10::Storage, 4> host_memory_;
  std::vector<Tensor> snapshots_;
};

}  // namespace tchk
