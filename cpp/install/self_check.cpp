#include "cpp/install/self_check.h"

#include <ATen/Context.h>
#include <ATen/record_function.h>
#include <c10/core/InferenceMode.h>
#include <c10/core/StreamGuard.h>
#include <c10/util/ScopeExit.h>

#include <mutex>

#include "cpp/core/call.h"
#include "cpp/install/probes.h"
#include "cpp/install/switches.h"
#include "cpp/runtime/devices.h"
#include "cpp/runtime/obstacle.h"
#include "cpp/runtime/stream.h"
#include "cpp/runtime/waits.h"
#include "cpp/runtime/warnings.h"

namespace tchk::install {

namespace {

// Some ops decline in deterministic mode, so a check in it holds only while it is on.
enum class Verdict : uint8_t { kNone, kAllowed, kAllowedIfDeterministic, kDiffers };
using Verdicts = std::array<std::atomic<Verdict>, kEntryCount>;

Verdicts& verdicts_for(c10::Device device) {
  static Verdicts by_device[std::numeric_limits<c10::DeviceIndex>::max() + 1];
  return by_device[device.index()];
}

bool is_deterministic() { return at::globalContext().deterministicAlgorithms(); }

Verdict as_of_now(Verdict verdict) {
  if (verdict != Verdict::kAllowedIfDeterministic) return verdict;
  return is_deterministic() ? Verdict::kAllowed : Verdict::kNone;
}

thread_local SelfCheck* running_check = nullptr;
std::atomic<bool> are_all_gpus_untested = false, does_any_op_differ = false;

// Held during a check. It guards the set below.
std::mutex checking;
// Never destroyed: other threads can run ops while the process exits.
std::set<std::string>& compared_ops() {
  static auto* ops = new std::set<std::string>;
  return *ops;
}

}  // namespace

void SelfCheck::judge(const Choice& choice, c10::Device device) {
  const bool is_needed =
      (are_all_gpus_untested || !runtime::is_tested(device)) && runtime::has_kernels(device);
  if (is_needed && !runtime::may_wait(device)) return;
  const std::lock_guard lock(checking);
  Verdicts& verdicts = verdicts_for(device);
  SelfCheck check;
  for (size_t entry = 0; entry < kEntryCount; ++entry) {
    if (choice.is_chosen[entry] && as_of_now(verdicts[entry]) == Verdict::kNone) {
      check.entries_.insert(entry);
    }
  }
  const Verdict passed =
      is_needed && is_deterministic() ? Verdict::kAllowedIfDeterministic : Verdict::kAllowed;
  try {
    if (is_needed && !check.entries_.empty()) check.run(device);
  } catch (const c10::OutOfMemoryError&) {
    return;
  }
  if (!check.differing_.empty()) {
    does_any_op_differ = true;
    TORCH_WARN_ONCE("tch-kernels leaves these ops to aten, because its own give other results on ",
                    device, " with this libtorch: ", c10::Join(", ", check.differing_),
                    ". Please report this with the output of tch_kernels::diagnose().");
  }
  for (const size_t entry : check.entries_) {
    const bool differs = check.differing_.count(kEntryNames[entry].op) > 0;
    verdicts[entry] = differs ? Verdict::kDiffers : passed;
  }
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
  try {
    run_probes(device, [&](bool agrees) {
      if (!agrees) differing_.insert(serving_.begin(), serving_.end());
      compared_ops().insert(serving_.begin(), serving_.end());
      serving_.clear();
    });
  } catch (c10::Error& fault) {
    TORCH_RETHROW(fault, "tch-kernels was checking its ", c10::Join(", ", serving_),
                  ", which TCH_KERNELS_EXCEPT can leave to aten");
  }
}

bool SelfCheck::allows(const Choice& choice, size_t entry, TensorPtrs operands) {
  for (const Tensor* t : operands) {
    if (!t->is_cuda()) continue;
    const std::atomic<Verdict>& verdict = verdicts_for(t->device())[entry];
    if (as_of_now(verdict) == Verdict::kNone) judge(choice, t->device());
    return as_of_now(verdict) == Verdict::kAllowed;
  }
  return true;
}

void SelfCheck::run_for_gpus_in_use(const Choice& choice) {
  for (const c10::Device device : runtime::gpus_in_use()) judge(choice, device);
}

bool SelfCheck::has_found_difference() { return does_any_op_differ; }

SelfCheck* SelfCheck::running() { return running_check; }

Outcome<Tensor> SelfCheck::attempt(size_t entry, c10::function_ref<Outcome<Tensor>()> ours) {
  // Beforehand, so that an op that throws is blamed too.
  const auto [place, is_new] = serving_.insert(kEntryNames[entry].op);
  Outcome<Tensor> outcome = ours();
  if (!outcome && is_new) serving_.erase(place);
  return outcome;
}

void SelfCheck::take_gpus_for_untested() { are_all_gpus_untested = true; }

std::set<std::string> SelfCheck::ops_compared() {
  const std::lock_guard lock(checking);
  return compared_ops();
}

}  // namespace tchk::install
