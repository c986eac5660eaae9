#include <c10/cuda/CUDAGraphsC10Utils.h>

#include "cpp/runtime/cuda/gpu.h"

namespace tchk {
namespace {

class CudaStream final : public Stream {
 public:
  explicit CudaStream(c10::cuda::CUDAStream stream) : stream_(stream) {}

  int64_t id() const override { return stream_.id(); }

  std::shared_ptr<Stream> make_current() const override {
    auto previous =
        std::make_shared<CudaStream>(c10::cuda::getCurrentCUDAStream(stream_.device_index()));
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

  void keep_alive(const Tensor& t) const override {
    gpu::keep_for_stream(t.storage().data_ptr(), stream_);
  }

 private:
  c10::cuda::CUDAStream stream_;
};

}  // namespace

std::shared_ptr<Stream> runtime::new_stream(c10::Device device, int32_t priority) {
  // libtorch negates the priority before it clamps it.
  const int bounded = std::max(priority, -std::numeric_limits<int32_t>::max());
  return std::make_shared<CudaStream>(
      c10::cuda::getStreamFromPool(bounded, gpu::require_gpu(device)));
}

std::shared_ptr<Stream> runtime::current_stream(c10::Device device) {
  return std::make_shared<CudaStream>(c10::cuda::getCurrentCUDAStream(gpu::require_gpu(device)));
}

}  // namespace tchk
