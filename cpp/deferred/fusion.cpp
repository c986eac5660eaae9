#include "cpp/deferred/fusion.h"

#include <c10/util/accumulate.h>

#include "cpp/compat.h"
#include "cpp/deferred/check.h"
#include "cpp/deferred/limits.h"
#include "cpp/deferred/matmul_probe.h"
#include "cpp/install/install.h"
#include "cpp/runtime/compiled.h"
#include "cpp/runtime/devices.h"
#include "cpp/runtime/waits.h"

namespace tchk::deferred {
namespace {

// A kernel that is checked again, on more elements or other numbers, can fail while other plans use
// it.
std::atomic<uint64_t> dropped_kernels = 0;

std::optional<std::string> find_fault(const Plan& plan, const Group& group) {
  try {
    group.kernel->function();
  } catch (const std::exception& failure) {
    return c10::str("it cannot be loaded: ", failure.what());
  }
  return check_on_hard_values(plan, group);
}

void check(const Plan& plan, const Group& group) {
  const std::optional<std::string> fault = find_fault(plan, group);
  if (!fault) return group.kernel->note_pass();
  group.kernel->note_fault(*fault);
  ++dropped_kernels;
  TORCH_WARN_ONCE(
      "tch-kernels has dropped its kernel for ", group.label, ", because in its check ", *fault,
      ". The ops run unfused, and results are not affected. fuse_stats() lists any others. ",
      "Please report this with the output of tch_kernels::diagnose().");
}

// Whether the check would be enough to show that a kernel does what aten's op does.
bool is_safe_to_fuse(const Lowered& op, const Signature& signature, c10::Device device) {
  if (op.scatters) return !at::globalContext().deterministicAlgorithms();
  if (device.is_cpu() || runtime::is_tested(device)) return true;
  // The orders of src/fusion/ change from one libtorch to the next. Attention needs a softmax's.
  if ((op.reduces || op.multiplies) && TCHK_LIBTORCH != 211) return false;
  if (op.multiplies) return runtime::traits_of(device).architecture >= 80;
  if (!op.may_hide_fault) return true;
  const int64_t elements = c10::multiply_integers(signature.parameters.front().type.sizes);
  return elements * limits::kMaxTrials >= limits::kElementsInLargeCheck;
}

}  // namespace

bool Fusion::advance(const Plan& plan, bool is_captured) {
  bool has_changed = false;
  if (launches_++ == 0) schedule_.emplace().unfused = Steps::of(plan);
  if (const uint64_t drops = dropped_kernels; std::exchange(drops_seen_, drops) != drops) {
    const auto is_refused = [](const auto& group) {
      return group->kernel->state() == KernelState::kRefused;
    };
    if (std::any_of(schedule_->groups.begin(), schedule_->groups.end(), is_refused)) {
      is_scheduled_ = is_ready_ = false;
    }
  }
  // Scheduling costs about as much as launching, which a small plan repays only if it comes back.
  const bool is_worth_it =
      launches_ > 1 || is_captured || plan.fusible_work >= limits::kMinWorkToFuseAtOnce;
  if (!is_probed_ && is_worth_it && launches_ >= next_check_) {
    is_probed_ = probe_matmuls(plan);
    if (is_probed_) is_scheduled_ = is_ready_ = false;
    if (!is_probed_ && runtime::may_wait(plan.stream.device())) next_check_ = 4 * launches_;
  }
  while (!is_ready_ && plan.fusible_work > 0 && is_worth_it) {
    if (!is_scheduled_) {
      schedule_ = compiler->schedule(plan);
      is_scheduled_ = has_changed = true;
    }
    const KernelState state = check_kernels(plan);
    if (state == KernelState::kTrusted) is_ready_ = has_changed = true;
    if (state != KernelState::kRefused) break;
    is_scheduled_ = false;
  }
  return has_changed;
}

KernelState Fusion::check_kernels(const Plan& plan) {
  const c10::Device device = plan.stream.device();
  KernelState least = KernelState::kTrusted;
  for (const auto& group : schedule_->groups) {
    if (group->kernel->state() == KernelState::kUnchecked && launches_ >= next_check_ &&
        runtime::may_wait(device)) {
      try {
        check(plan, *group);
      } catch (const c10::OutOfMemoryError&) {
        next_check_ = 4 * launches_;
      }
    }
    if (group->kernel->state() == KernelState::kRefused) return KernelState::kRefused;
    least = std::min(least, group->kernel->state());
  }
  return least;
}

const Lowered& lowered(Signature& signature, c10::Device device) {
  if (signature.lowered) return *signature.lowered;
  std::unique_ptr<Lowered> made = compiler->lower(signature);
  made->is_fusible = made->is_fusible && is_safe_to_fuse(*made, signature, device);
  const auto names = install::entry_names();
  for (size_t entry = 0; made->is_fusible && entry < names.size(); ++entry) {
    std::string_view op = names[entry].op;
    op.remove_suffix(op.back() == '_');
    if (op == OpTraits::stem_of(signature.op.name)) made->entries.push_back(entry);
  }
  // A gather reads no more than it writes, however large its table is.
  if (made->index_count > 0 && !signature.made.empty())
    signature.work = 2 * signature.made.front().storage_bytes;
  signature.lowered = std::move(made);
  return *signature.lowered;
}

}  // namespace tchk::deferred
