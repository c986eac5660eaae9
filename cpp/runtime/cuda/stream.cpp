#include <c10/cuda/CUDAGraphsC10Utils.h>

#include "cpp/runtime/cuda/gpu.h"
#include "cpp/runtime/cuda/leases.h"
#include "cpp/runtime/cuda/stream_uses.h"

namespace tchk {
namespace {

class CudaStream final : public Stream {
 public:
  explicit CudaStream(gpu::LeasedStream leased)
      : stream_(leased.stream), lease_(std::move(leased.lease)) {}

  c10::Stream unwrap() const override { return stream_.unwrap(); }
  uintptr_t handle() const override { return reinterpret_cast<uintptr_t>(stream_.stream()); }

  std::shared_ptr<Stream> make_current() const override {
    // Whoever made that one current holds its lease.
    auto previous = std::make_shared<CudaStream>(
        gpu::LeasedStream{c10::cuda::getCurrentCUDAStream(stream_.device_index()), nullptr});
    c10::cuda::setCurrentCUDAStream(stream_);
    return previous;
  }

  EventPtr record() const override { return gpu::record_event(stream_, /*timed=*/true); }

  void wait(const Event& event) const override { gpu::wait_for_event(stream_, event); }

  bool is_done() const override {
    if (gpu::is_capturing(stream_)) {
      fail(Fault::kNotCapturable, "cannot be captured in a graph, because it asks the GPU");
    }
    const c10::cuda::CUDAGuard guard(stream_.device_index());
    // A query is harmless, but would invalidate a capture under way on this thread.
    const c10::cuda::CUDAStreamCaptureModeGuard relaxed(cudaStreamCaptureModeRelaxed);
    return stream_.query();
  }

  void synchronize() const override {
    runtime::announce_wait();
    const c10::DeviceGuard guard(stream_.device());
    runtime::check(runtime::synchronize(stream_));
  }

  void keep_alive(const Tensor& t) const override { gpu::keep_for_stream(t.storage(), stream_); }

 private:
  c10::cuda::CUDAStream stream_;
  std::shared_ptr<void> lease_;
};

}  // namespace

std::shared_ptr<Stream> runtime::new_stream(c10::Device device, int32_t priority) {
  return std::make_shared<CudaStream>(gpu::lease_stream(gpu::require_gpu(device), priority));
}

std::shared_ptr<Stream> runtime::current_stream(c10::Device device) {
  return std::make_shared<CudaStream>(
      gpu::share_lease(c10::cuda::getCurrentCUDAStream(gpu::require_gpu(device))));
}

}  // namespace tchk
