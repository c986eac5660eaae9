#include "cpp/core/profiler.h"

#include <c10/util/ScopeExit.h>
#include <dlfcn.h>
#include <torch/csrc/autograd/profiler_kineto.h>

#include "cpp/runtime/capture.h"
#include "cpp/runtime/devices.h"
#include "cpp/runtime/error.h"
#include "cpp/runtime/waits.h"

namespace tchk {
namespace {

std::atomic<bool> profiler_exists = false;

template <class Work>
auto apart_from_graphs(const Work& work) {
  const std::lock_guard lock(runtime::profiler_mutex());
  return work();
}

// CUDA runs some memsets as kernels. If CUPTI, its tracer, sees one while it traces memsets but not
// yet kernels, it later frees a wild pointer. libtorch starts them in that order.
void start_tracing_kernels() {
  // CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL. Building needs no CUPTI header.
  constexpr int kConcurrentKernel = 10;
  auto* const enable = reinterpret_cast<int (*)(int)>(dlsym(RTLD_DEFAULT, "cuptiActivityEnable"));
  if (enable != nullptr) enable(kConcurrentKernel);
}

}  // namespace

Profiler::Profiler() {
  using namespace torch::profiler::impl;
  runtime::refuse_in_capture("waits for the GPU");
  // CUDA's tracing belongs to the whole process.
  if (profilerEnabled() || profiler_exists.exchange(true)) {
    invalid("only one profile can be taken at a time, but another is under way");
  }
  const auto release_on_error = c10::make_scope_exit([&] { profiler_exists = is_recording_; });
  const ProfilerConfig config(ProfilerState::KINETO, /*report_input_shapes=*/true);
  std::set activities = {ActivityType::CPU};
  if (runtime::is_available()) activities.insert(ActivityType::CUDA);
  apart_from_graphs([&] {
    if (runtime::is_available()) start_tracing_kernels();
    torch::autograd::profiler::prepareProfiler(config, activities);
  });
  // Work that was queued earlier is not this profile's.
  runtime::wait_for_gpus_unless_capturing();
  apart_from_graphs([&] { torch::autograd::profiler::enableProfiler(config, activities); });
  is_recording_ = true;
}

Profiler::~Profiler() {
  try {
    if (is_recording_) apart_from_graphs(torch::autograd::profiler::disableProfiler);
  } catch (const std::exception&) {
    // Nobody wants the recording, so its loss is no error.
  }
  profiler_exists = false;
}

void Profiler::save(const std::string& path) {
  {
    // Tells this wait, and the profiler's own, from the program's.
    RECORD_USER_SCOPE("[end of profile]");
    // A kernel is recorded only once it has ended.
    runtime::wait_for_gpus_unless_capturing();
  }
  is_recording_ = false;
  apart_from_graphs(torch::autograd::profiler::disableProfiler)->save(path);
}

}  // namespace tchk
