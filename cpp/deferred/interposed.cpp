// Calls of tch's that are no ops, so that the hook does not see them, and that have to come after
// the deferred ops. The linker binds them to these definitions, which it meets before libtorch's.
#ifndef TCHK_NO_CUDA

#include <dlfcn.h>
#include <torch/csrc/api/include/torch/cuda.h>

#include "cpp/deferred/scope.h"
#include "cpp/runtime/waits.h"

namespace tchk::deferred {
namespace {

// A method takes its object as its first argument.
template <class... Args>
void call_libtorchs(const char* symbol, Args... args) {
  auto* const function = reinterpret_cast<void (*)(Args...)>(dlsym(RTLD_NEXT, symbol));
  TORCH_INTERNAL_ASSERT(function != nullptr, "libtorch has no ", symbol);
  function(args...);
}

void flush_for_setting(bool changes) {
  if (changes) Queue::flush_all({Reason::kSetting});
}

}  // namespace
}  // namespace tchk::deferred

void torch::cuda::synchronize(int64_t device_index) {
  tchk::deferred::flush_all({tchk::deferred::Reason::kWait, "Cuda::synchronize"});
  const tchk::runtime::DeviceWait wait;
  tchk::deferred::call_libtorchs("_ZN5torch4cuda11synchronizeEl", device_index);
}

void at::Context::setUserEnabledCuDNN(bool is_on) {
  tchk::deferred::flush_for_setting(is_on != userEnabledCuDNN());
  tchk::deferred::call_libtorchs("_ZN2at7Context19setUserEnabledCuDNNEb", this, is_on);
}

void at::Context::setBenchmarkCuDNN(bool is_on) {
  tchk::deferred::flush_for_setting(is_on != benchmarkCuDNN());
  tchk::deferred::call_libtorchs("_ZN2at7Context17setBenchmarkCuDNNEb", this, is_on);
}

void at::Context::setDeterministicAlgorithms(bool is_on, bool only_warns) {
  tchk::deferred::flush_for_setting(is_on != deterministicAlgorithms() ||
                                    only_warns != deterministicAlgorithmsWarnOnly());
  tchk::deferred::call_libtorchs("_ZN2at7Context26setDeterministicAlgorithmsEbb", this, is_on,
                                 only_warns);
}

#endif
