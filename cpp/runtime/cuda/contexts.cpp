#include "cpp/runtime/cuda/contexts.h"

#include <cuda.h>

#include <mutex>

#include "cpp/compat.h"
#include "cpp/runtime/devices.h"

namespace tchk::gpu {
namespace {

// Calls `visit(device)` with each GPU in use made current in turn.
template <class Visit>
void for_each_gpu_in_use(const Visit& visit) {
  for (const c10::Device device : runtime::gpus_in_use()) {
    const c10::cuda::CUDAGuard guard(device);
    visit(device.index());
  }
}

// CUDA has no query for a whole device, but an event can stand for all the work of a context.
auto* context_recorder() {
  static auto* const found = driver_function<CUresult(CUcontext, CUevent)>("cuCtxRecordEvent");
  return found;
}

bool is_idle(c10::DeviceIndex device, cudaEvent_t& probe) {
  static auto* const current_context =
      driver_function<decltype(cuCtxGetCurrent)>("cuCtxGetCurrent");

  // A new thread has no current context until this, even if `device` is its current GPU.
  cudaError_t state = cudaSetDevice(device);
  if (state == cudaSuccess && !probe) {
    state = cudaEventCreateWithFlags(&probe, cudaEventDisableTiming);
  }
  if (state == cudaSuccess) state = cudaEventQuery(probe);
  if (state == cudaSuccess) {
    CUcontext context = nullptr;
    if (current_context(&context) != CUDA_SUCCESS ||
        context_recorder()(context, probe) != CUDA_SUCCESS) {
      return false;
    }
    state = cudaEventQuery(probe);
  }
  if (state == cudaErrorNotReady) return false;
  // The next op reports a fault.
  if (state != cudaSuccess) cudaGetLastError();
  return true;
}

}  // namespace

bool can_tell_if_gpus_are_idle() { return !compat::kForcesOldestPaths && context_recorder(); }

bool are_gpus_idle() {
  if (!can_tell_if_gpus_are_idle()) return false;
  static std::mutex mutex;
  static cudaEvent_t probes[C10_COMPILE_TIME_MAX_GPUS];
  const std::lock_guard lock(mutex);
  bool are_idle = true;
  for_each_gpu_in_use(
      [&](c10::DeviceIndex device) { are_idle = are_idle && is_idle(device, probes[device]); });
  return are_idle;
}

void wait_for_gpus() {
  // The next op reports a fault.
  for_each_gpu_in_use([](c10::DeviceIndex) { cudaDeviceSynchronize(); });
}

}  // namespace tchk::gpu

std::vector<c10::Device> tchk::runtime::gpus_in_use() {
  std::vector<c10::Device> gpus;
  for (c10::DeviceIndex index = 0; index < c10::cuda::device_count(); ++index) {
    if (c10::cuda::hasPrimaryContext(index)) gpus.emplace_back(at::kCUDA, index);
  }
  return gpus;
}
