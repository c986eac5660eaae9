#include <c10/cuda/CUDAGraphsC10Utils.h>
#include <c10/cuda/CUDAGuard.h>

#include <mutex>
#include <unordered_map>

#include "cpp/runtime/capture.h"
#include "cpp/runtime/cuda/exit.h"
#include "cpp/runtime/cuda/gpu.h"
#include "cpp/runtime/error.h"
#include "cpp/runtime/waits.h"

namespace tchk::gpu {
namespace {

// Creating and destroying an event would be a tenth of the cost of fetching a scalar.
class EventPool {
 public:
  // Never destroyed: events can be dropped while the process exits.
  static EventPool& of(c10::DeviceIndex device, bool timed) {
    static auto* pools = new EventPool[2 * C10_COMPILE_TIME_MAX_GPUS];
    return pools[2 * device + timed];
  }

  // Null if there is none.
  cudaEvent_t take() {
    const std::lock_guard lock(mutex_);
    return idle_ > 0 ? events_[--idle_] : nullptr;
  }

  bool offer(cudaEvent_t event) {
    const std::lock_guard lock(mutex_);
    if (idle_ == events_.size()) return false;
    events_[idle_++] = event;
    return true;
  }

 private:
  std::mutex mutex_;
  std::array<cudaEvent_t, 64> events_;
  size_t idle_ = 0;
};

// Numbers the events of one stream in the order that they were recorded.
class Timeline {
 public:
  // Never destroyed, and neither are streams.
  static Timeline& of(c10::cuda::CUDAStream stream) {
    static std::mutex mutex;
    static auto* timelines = new std::unordered_map<c10::cuda::CUDAStream, Timeline>;
    const std::lock_guard lock(mutex);
    return (*timelines)[stream];
  }

  uint64_t record(cudaEvent_t event, cudaStream_t stream) {
    const std::lock_guard lock(mutex_);
    C10_CUDA_CHECK(cudaEventRecord(event, stream));
    return ++recorded_;
  }

 private:
  std::mutex mutex_;
  uint64_t recorded_ = 0;
};

class CudaEvent final : public Event {
 public:
  CudaEvent(c10::cuda::CUDAStream stream, bool timed)
      : device_(stream.device_index()),
        timed_(timed),
        captured_(is_capturing(stream)),
        event_(EventPool::of(device_, timed).take()),
        timeline_(Timeline::of(stream)) {
    const c10::cuda::CUDAGuard guard(device_);
    if (!event_) {
      C10_CUDA_CHECK(cudaEventCreateWithFlags(&event_, timed ? 0 : cudaEventDisableTiming));
    }
    position_ = timeline_.record(event_, stream);
    register_exit_handler();
  }

  ~CudaEvent() override {
    if (!captured_ && EventPool::of(device_, timed_).offer(event_)) return;
    const ExitDelay delay;
    if (!delay) return;
    const c10::cuda::CUDAGuard guard(device_);
    if (cudaEventDestroy(event_) != cudaSuccess) cudaGetLastError();
  }

  c10::Device device() const override { return {at::kCUDA, device_}; }
  uint64_t stream_key() const override { return reinterpret_cast<uintptr_t>(&timeline_); }
  uint64_t position() const override { return position_; }

  bool is_done() const override {
    require_real();
    if (known_done_.load()) return true;
    const c10::cuda::CUDAGuard guard(device_);
    // A query is harmless, but would invalidate a capture under way on this thread.
    const c10::cuda::CUDAStreamCaptureModeGuard relaxed(cudaStreamCaptureModeRelaxed);
    const cudaError_t state = cudaEventQuery(event_);
    if (state == cudaErrorNotReady) return false;
    C10_CUDA_CHECK(state);
    known_done_.store(true);
    return true;
  }

  void synchronize() const override {
    require_real();
    if (known_done_.load()) return;
    runtime::refuse_in_capture("waits for the GPU");
    // Only a wait that really stalls is worth reporting.
    if (c10::cuda::warning_state().get_sync_debug_mode() != c10::cuda::SyncDebugMode::L_DISABLED) {
      if (is_done()) return;
      runtime::announce_wait();
    }
    const c10::cuda::CUDAGuard guard(device_);
    C10_CUDA_CHECK(cudaEventSynchronize(event_));
    known_done_.store(true);
  }

  void drain() const override {
    const ExitDelay delay;
    if (!delay) return;
    try {
      const c10::cuda::CUDAGuard guard(device_);
      const c10::cuda::CUDAStreamCaptureModeGuard relaxed(cudaStreamCaptureModeRelaxed);
      C10_CUDA_CHECK(cudaEventSynchronize(event_));
    } catch (const std::exception&) {
      // After a fault the work is over too.
    }
  }

  double milliseconds_since(const Event& start) const override {
    if (start.device() != device()) {
      invalid("`start` must be on this event's device, ", device(), ", but is on ", start.device());
    }
    if (!timed_ || !static_cast<const CudaEvent&>(start).timed_) {
      invalid("both events must come from Stream::record, since a HostTensor's keep no time");
    }
    runtime::refuse_in_capture("waits for the GPU");
    start.synchronize();
    synchronize();
    const c10::cuda::CUDAGuard guard(device_);
    float milliseconds = 0;
    C10_CUDA_CHECK(
        cudaEventElapsedTime(&milliseconds, static_cast<const CudaEvent&>(start).event_, event_));
    return milliseconds;
  }

  void block(c10::cuda::CUDAStream stream) const {
    if (captured_ && !CaptureLock::held_by_this_thread()) require_real();
    if (!captured_ && is_capturing(stream)) {
      fail(Fault::kNotCapturable, "cannot be captured in a graph, because the event was recorded ",
           "outside the capture");
    }
    const c10::cuda::CUDAGuard guard(stream.device_index());
    C10_CUDA_CHECK(cudaStreamWaitEvent(stream, event_, 0));
  }

 private:
  void require_real() const {
    if (captured_) invalid("the event was recorded in a graph capture, and only orders work in it");
  }

  c10::DeviceIndex device_;
  bool timed_;
  bool captured_;
  cudaEvent_t event_;
  Timeline& timeline_;
  uint64_t position_;
  mutable std::atomic<bool> known_done_ = false;
};

}  // namespace

EventPtr record_event(c10::cuda::CUDAStream stream, bool timed) {
  return std::make_shared<CudaEvent>(stream, timed);
}

void wait_for_event(c10::cuda::CUDAStream stream, const Event& event) {
  static_cast<const CudaEvent&>(event).block(stream);
}

}  // namespace tchk::gpu
