#include "cpp/runtime/cuda/graph/fft_plans.h"

#include <ATen/detail/CUDAHooksInterface.h>

#include <map>
#include <mutex>

namespace tchk::gpu {

std::shared_ptr<void> keep_fft_plans(c10::DeviceIndex device) {
  struct Keepers {
    int count = 0;
    int64_t usual_limit = 0;
  };
  static std::mutex mutex;
  // Never destroyed: graphs can be dropped while the process exits.
  static auto* by_device = new std::map<c10::DeviceIndex, Keepers>;

  const std::lock_guard lock(mutex);
  Keepers* keepers = &(*by_device)[device];
  if (keepers->count == 0) {
    keepers->usual_limit = at::detail::getCUDAHooks().cuFFTGetPlanCacheMaxSize(device);
    at::detail::getCUDAHooks().cuFFTSetPlanCacheMaxSize(device, INT32_MAX);
  }
  ++keepers->count;
  return {keepers, [device](Keepers* left) {
            const std::lock_guard last(mutex);
            if (--left->count > 0) return;
            at::detail::getCUDAHooks().cuFFTSetPlanCacheMaxSize(device, left->usual_limit);
          }};
}

}  // namespace tchk::gpu
