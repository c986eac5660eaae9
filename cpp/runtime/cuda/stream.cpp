#include <c10/cuda/CUDAGraphsC10Utils.h>

#include "cpp/runtime/cuda/gpu.h"
#include "cpp/runtime/cuda/leases.h"
#include "cpp/runtime/cuda/stream_uses.h"
#include "cpp/runtime/error.h"
#include "cpp/runtime/stream.h"
#include "cpp/runtime/waits.h"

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

namespace tchk::runtime {

void check(kernels::Status status) { C10_CUDA_CHECK(static_cast<cudaError_t>(status.code)); }

kernels::Stream stream_of(c10::Device device) {
  return c10::cuda::getCurrentCUDAStream(device.index()).stream();
}

void keep_for_stream(const Tensor& t, c10::Device device) {
  const c10::DataPtr& memory = t.storage().data_ptr();
  if (!memory) return;
  const c10::cuda::CUDAStream stream = c10::cuda::getCurrentCUDAStream(device.index());
  if (t.is_cuda()) return gpu::keep_for_stream(t.storage(), stream);
  compat::keep_pinned_for(memory, stream);
}

EventPtr record(c10::Device device) {
  return gpu::record_event(c10::cuda::getCurrentCUDAStream(device.index()), /*timed=*/false);
}

void make_stream_wait(c10::Device device, const Event& event) {
  gpu::wait_for_event(c10::cuda::getCurrentCUDAStream(device.index()), event);
}

kernels::Status synchronize(kernels::Stream stream) { return {cudaStreamSynchronize(stream)}; }

int64_t await_word(const int64_t* word, kernels::Stream stream) {
  const auto load = [word] { return __atomic_load_n(word, __ATOMIC_ACQUIRE); };
  // Some tens of microseconds, so that a prompt word never waits behind a query.
  constexpr int kLoadsPerQuery = 1 << 16;
  while (true) {
    for (int i = 0; i < kLoadsPerQuery; ++i) {
      if (const int64_t value = load(); value >= 0) return value;
    }
    // After a device fault the word never comes.
    const cudaError_t state = cudaStreamQuery(stream);
    if (state == cudaErrorNotReady) continue;
    C10_CUDA_CHECK(state);
    TORCH_INTERNAL_ASSERT(load() >= 0, "a kernel finished without reporting its count");
  }
}

}  // namespace tchk::runtime
