// The runtime of a build with no CUDA. Since no device has kernels, ops go to aten, and nothing
// reaches the functions that need a stream.
#include <c10/core/CPUAllocator.h>
#include <torch/csrc/api/include/torch/cuda.h>

#include <algorithm>

#include "cpp/compat.h"
#include "cpp/runtime/capture.h"
#include "cpp/runtime/compiled.h"
#include "cpp/runtime/devices.h"
#include "cpp/runtime/error.h"
#include "cpp/runtime/exit.h"
#include "cpp/runtime/graph.h"
#include "cpp/runtime/host_memory.h"
#include "cpp/runtime/memory.h"
#include "cpp/runtime/replay.h"
#include "cpp/runtime/stream.h"
#include "cpp/runtime/waits.h"

namespace tchk::runtime {
namespace {

[[noreturn]] void needs_cuda() {
  fail(Fault::kCudaUnavailable, "needs a CUDA device, but this build has no CUDA support; ",
       "tch_kernels::diagnose() says why");
}

}  // namespace

bool is_available() { return false; }
bool has_kernels(c10::Device) { return false; }
bool is_tested(c10::Device) { return false; }
std::vector<c10::Device> gpus_in_use() { return {}; }
CudaFacts cuda_facts() { return {}; }
bool is_capturing(c10::Device) { return false; }
bool is_thread_capturing() { return false; }
void keep_for_stream(const Tensor&, c10::Device) {}
std::unique_ptr<ReplayPool> new_replay_pool(c10::Stream) { return nullptr; }
std::unique_lock<std::recursive_mutex> lock_generator() { return {}; }
std::shared_ptr<void> relax_capture() { return nullptr; }
void before_each_replay(std::function<void()>) {}
void refuse_in_capture(const char*) {}
void announce_wait() {}
bool may_wait(c10::Device) { return true; }
void set_sync_debug_mode(uint8_t) {}
void wait_for_gpus_unless_capturing() {}
bool is_borrowed(const c10::Storage&) { return false; }
void unpin_in_background(const c10::Storage&) {}
void* mapped_address(const Tensor&) { return nullptr; }
void note_stock_copy(const Tensor&, c10::Device) {}
void empty_cache() {}
bool delay_exit() { return true; }
void allow_exit() {}
void renew_exit_handler() {}
std::string libtorch_folder() { return {}; }

// libtorch may have a GPU all the same. This build sees none of its copies, and so waits for all.
EventPtr after_stock_copies(const Tensor& host, const EventPtr& last) {
  if (!host.has_storage() || !host.is_pinned()) return last;
  for (c10::DeviceIndex gpu = 0; gpu < compat::gpu_count(); ++gpu) {
    if (at::detail::getCUDAHooks().hasPrimaryContext(gpu)) torch::cuda::synchronize(gpu);
  }
  return last;
}

c10::DataPtr allocate_zeros(size_t bytes) {
  c10::DataPtr memory = c10::GetCPUAllocator()->allocate(bytes);
  std::fill_n(static_cast<char*>(memory.get()), bytes, 0);
  return memory;
}

std::shared_ptr<Stream> new_stream(c10::Device, int32_t) { needs_cuda(); }
std::shared_ptr<Stream> current_stream(c10::Device) { needs_cuda(); }
std::unique_ptr<Graph> begin_capture(c10::Device) { needs_cuda(); }
void check(kernels::Status) { needs_cuda(); }
kernels::Stream stream_of(c10::Device) { needs_cuda(); }
EventPtr record(c10::Device) { needs_cuda(); }
void make_stream_wait(c10::Device, const Event&) { needs_cuda(); }
kernels::Status synchronize(kernels::Stream) { needs_cuda(); }
int64_t await_word(const int64_t*, kernels::Stream) { needs_cuda(); }
GpuTraits traits_of(c10::Device) { needs_cuda(); }
void* load_kernel(const void*, const std::string&, uint32_t) { needs_cuda(); }
void launch_kernel(void*, const void*, uint32_t, uint32_t, uint32_t, c10::Device) { needs_cuda(); }
void pin(const Tensor&) { needs_cuda(); }
uint64_t allocated_bytes(c10::Device) { needs_cuda(); }
uint64_t reserved_bytes(c10::Device) { needs_cuda(); }
uint64_t free_bytes(c10::Device) { needs_cuda(); }
uint64_t peak_bytes(c10::Device) { needs_cuda(); }
void reset_peak(c10::Device) { needs_cuda(); }

}  // namespace tchk::runtime
