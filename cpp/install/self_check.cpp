#include "cpp/install/self_check.h"

#include <ATen/record_function.h>
#include <c10/core/InferenceMode.h>
#include <c10/core/StreamGuard.h>
#include <c10/util/ScopeExit.h>

#include <mutex>

#include "cpp/core/call.h"
#include "cpp/install/probes.h"
#include "cpp/install/table.h"
#include "cpp/runtime/obstacle.h"
#include "cpp/runtime/runtime.h"
#include "cpp/runtime/warnings.h"

namespace tchk::install {

struct SelfCheck::Verdicts {
  std::array<bool, kRowCount> differs = {};
  std::set<std::string> compared;
};

namespace {

thread_local SelfCheck* running_check = nullptr;
std::atomic<bool> are_all_gpus_untested = false;

}  // namespace

const SelfCheck::Verdicts* SelfCheck::verdicts_for(c10::Device device) {
  // Never destroyed: other threads can run ops while the process exits.
  static std::atomic<const Verdicts*> by_device[std::numeric_limits<c10::DeviceIndex>::max() + 1];
  std::atomic<const Verdicts*>& known = by_device[device.index()];
  if (const Verdicts* verdicts = known.load(std::memory_order_acquire)) return verdicts;

  const bool is_needed =
      (are_all_gpus_untested || !runtime::is_tested(device)) && runtime::has_kernels(device);
  if (is_needed && !runtime::may_wait(device)) return nullptr;
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  if (known) return known;
  SelfCheck check;
  try {
    if (is_needed) check.run(device);
  } catch (const c10::OutOfMemoryError&) {
    return nullptr;
  }
  if (!check.differing_.empty()) {
    TORCH_WARN_ONCE("tch-kernels leaves these ops to aten, because its own give other results on ",
                    device, " with this libtorch: ", c10::Join(", ", check.differing_),
                    ". Please report this with the output of tch_kernels::diagnose().");
  }
  auto* verdicts = new Verdicts{{}, std::move(check.compared_)};
  for (size_t row = 0; row < kRowCount; ++row) {
    verdicts->differs[row] = check.differing_.count(kRowNames[row].op) > 0;
  }
  return known = verdicts;
}

// It may begin in the middle of any op of the program's, and has to leave no trace there.
void SelfCheck::run(c10::Device device) {
  const c10::InferenceMode outside_inference(false);
  const c10::impl::ForceDispatchKeyGuard plain(c10::default_included_set,
                                               c10::default_excluded_set);
  const at::DisableRecordFunctionGuard unobserved;
  const SilencedWarnings silenced;
  // So that it does not wait for the program's work.
  const std::shared_ptr<Stream> stream = runtime::new_stream(device, /*priority=*/0);
  const c10::StreamGuard on_stream(stream->unwrap());
  const Serving serving;
  running_check = this;
  const auto finish = c10::make_scope_exit([] {
    running_check = nullptr;
    take_obstacle();
  });
  run_probes(device);
}

bool SelfCheck::allows(size_t row, TensorPtrs operands) {
  for (const Tensor* t : operands) {
    if (!t->is_cuda()) continue;
    const Verdicts* verdicts = verdicts_for(t->device());
    return verdicts && !verdicts->differs[row];
  }
  return true;
}

void SelfCheck::run_for_gpus_in_use() {
  for (const c10::Device device : runtime::gpus_in_use()) verdicts_for(device);
}

SelfCheck* SelfCheck::running() { return running_check; }

void SelfCheck::note(size_t row, c10::function_ref<Outcome<bool>()> compare) {
  try {
    if (!compare()) return;
  } catch (const Difference&) {
    differing_.insert(kRowNames[row].op);
  }
  compared_.insert(kRowNames[row].op);
}

void SelfCheck::take_gpus_for_untested() { are_all_gpus_untested = true; }

std::set<std::string> SelfCheck::ops_compared() {
  std::set<std::string> ops;
  for (const c10::Device device : runtime::gpus_in_use()) {
    if (const Verdicts* verdicts = verdicts_for(device)) {
      ops.insert(verdicts->compared.begin(), verdicts->compared.end());
    }
  }
  return ops;
}

}  // namespace tchk::install
