#include "cpp/runtime/runtime.h"

#include <ATen/cuda/CUDAGraph.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAGraphsC10Utils.h>
#include <c10/cuda/CUDAGuard.h>

#include "cpp/runtime/cuda/contexts.h"
#include "cpp/runtime/cuda/gpu.h"
#include "cpp/runtime/cuda/stream_uses.h"
#include "cpp/runtime/observer.h"
#include "cpp/runtime/obstacle.h"

namespace tchk {
namespace {

// A linker drops a library from which nothing is used, and libtorch then sees no GPU.
[[gnu::constructor]] void keep_libtorch_cuda_linked() {
  [[maybe_unused]] volatile auto used = &at::cuda::graph_pool_handle;
}

// Whether CUDA has been used, and so whether asking about streams is free.
std::atomic<bool> cuda_in_use = false;

void start_cuda() {
  compat::init_cuda();
  cuda_in_use.store(true, std::memory_order_relaxed);
}

}  // namespace

c10::DeviceIndex gpu::require_gpu(c10::Device device) {
  if (!device.is_cuda()) {
    fail(Fault::kCudaUnavailable, "`device` must be a CUDA device, but is the CPU");
  }
  start_cuda();
  return device.index();
}

compat::GpuAllocator& gpu::backend_allocator() {
  static auto* const backend = c10::cuda::CUDACachingAllocator::get();
  return *backend;
}

namespace runtime {

bool is_available() { return c10::cuda::device_count() > 0; }

bool has_kernels(c10::Device device) {
  if (!device.is_cuda()) return false;
  enum Answer : int8_t { kUnknown, kYes, kNo };
  static std::atomic<Answer> answers[C10_COMPILE_TIME_MAX_GPUS];
  std::atomic<Answer>& answer = answers[device.index()];
  if (answer.load() == kUnknown) {
    start_cuda();
    const c10::cuda::CUDAGuard guard(device);
    const kernels::Status status = kernels::probe_device_code();
    // Running out of memory says nothing about the next try.
    if (status.code == cudaErrorMemoryAllocation) return false;
    answer.store(status.ok() ? kYes : kNo);
  }
  return answer.load() == kYes;
}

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

bool is_capturing(c10::Device device) {
  return gpu::is_capturing(c10::cuda::getCurrentCUDAStream(device.index()));
}

bool is_thread_capturing() {
  // The stream tells on a backward pass's threads, and in a capture that other code began.
  return gpu::CaptureTurn::held_by_this_thread() ||
         (cuda_in_use.load(std::memory_order_relaxed) &&
          gpu::is_capturing(c10::cuda::getCurrentCUDAStream()));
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
  return c10::cuda::warning_state().get_sync_debug_mode() != c10::cuda::SyncDebugMode::L_ERROR &&
         !gpu::CaptureTurn::held_by_this_thread() && !is_capturing(device);
}

void set_sync_debug_mode(uint8_t mode) {
  c10::cuda::warning_state().set_sync_debug_mode(static_cast<c10::cuda::SyncDebugMode>(mode));
}

void wait_for_gpus_unless_capturing() {
  if (Observation::is_under_way()) return;
  // The capture of a plan is brief.
  if (const DeviceWait wait; wait) gpu::wait_for_gpus();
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

}  // namespace runtime
}  // namespace tchk
