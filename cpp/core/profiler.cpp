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

using torch::profiler::impl::ActivityType;

std::atomic<bool> profiler_exists = false;

template <class Work>
auto apart_from_graphs(const Work& work) {
  const std::lock_guard lock(runtime::profiler_mutex());
  return work();
}

// CUDA runs some memsets and copies as kernels. If CUPTI, its tracer, sees the first half of such a
// call and not the kernel, it later frees a wild pointer. So kernels are traced for longer at both
// ends than libtorch has them, and a wait for the GPUs lets other threads' calls finish.
enum class Activity { kCopy = 1, kMemset = 2, kConcurrentKernel = 10 };

// Building needs no CUPTI header.
void call_cupti(const char* name, Activity activity) {
  auto* const function = reinterpret_cast<int (*)(Activity)>(dlsym(RTLD_DEFAULT, name));
  if (function && runtime::is_available()) apart_from_graphs([&] { function(activity); });
}

void start_recording(const std::set<ActivityType>& activities) {
  using namespace torch::profiler::impl;
  const ProfilerConfig config(ProfilerState::KINETO, /*report_input_shapes=*/true);
  apart_from_graphs([&] {
    torch::autograd::profiler::prepareProfiler(config, activities);
    torch::autograd::profiler::enableProfiler(config, activities);
  });
}

// libtorch's first profile subscribes to CUPTI, which crashes if other threads are being traced.
void subscribe() {
  static std::once_flag once;
  std::call_once(once, [] {
    start_recording({ActivityType::CPU});
    apart_from_graphs(torch::autograd::profiler::disableProfiler);
  });
}

auto stop_recording() {
  call_cupti("cuptiActivityDisable", Activity::kCopy);
  call_cupti("cuptiActivityDisable", Activity::kMemset);
  {
    // Tells this wait, and the profiler's own, from the program's.
    RECORD_USER_SCOPE("[end of profile]");
    // A kernel is recorded only once it has ended.
    runtime::wait_for_gpus_unless_capturing();
  }
  return apart_from_graphs(torch::autograd::profiler::disableProfiler);
}

}  // namespace

Profiler::Profiler() {
  runtime::refuse_in_capture("waits for the GPU");
  // CUDA's tracing belongs to the whole process.
  if (torch::profiler::impl::profilerEnabled() || profiler_exists.exchange(true)) {
    invalid("only one profile can be taken at a time, but another is under way");
  }
  const auto release_on_error = c10::make_scope_exit([&] { profiler_exists = is_recording_; });
  std::set activities = {ActivityType::CPU};
  if (runtime::is_available()) activities.insert(ActivityType::CUDA);
  subscribe();
  call_cupti("cuptiActivityEnable", Activity::kConcurrentKernel);
  // Work that was queued earlier is not this profile's.
  runtime::wait_for_gpus_unless_capturing();
  start_recording(activities);
  is_recording_ = true;
}

Profiler::~Profiler() {
  try {
    if (is_recording_) stop_recording();
  } catch (const std::exception&) {
    // Nobody wants the recording, so its loss is no error.
  }
  profiler_exists = false;
}

void Profiler::save(const std::string& path) {
  is_recording_ = false;
  stop_recording()->save(path);
}

}  // namespace tchk
