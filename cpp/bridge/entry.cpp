#include "cpp/bridge/entry.h"

#include <c10/util/ScopeExit.h>

#include "cpp/core/dispatcher.h"
#include "cpp/install/self_check.h"

namespace tchk::bridge {
namespace {

Tensor through_dispatcher(Decline reason, c10::function_ref<Tensor()> aten) {
  const auto calls = [] { return thread_totals().served + thread_totals().declined; };
  const auto count_unless_routed = c10::make_scope_exit([&, before = calls()] {
    if (calls() == before) Call::count(reason);
  });
  const Nesting routed(false);
  return aten();
}

}  // namespace

Tensor drop_in(TensorPtrs operands, c10::function_ref<Outcome<Tensor>()> ours,
               c10::function_ref<Tensor()> aten) {
  // The free functions share their kernels with the overrides, which know the verdicts.
  if (tchk::install::SelfCheck::has_found_difference())
    return through_dispatcher(Decline::kSelfCheck, aten);
  const Outcome<> direct = can_skip_dispatcher(operands);
  if (!direct) return through_dispatcher(direct.reason(), aten);
  Outcome<Tensor> outcome = counted(ours());
  return outcome ? outcome.take() : aten();
}

void drop_in_place(TensorPtrs operands, c10::function_ref<Outcome<Tensor>()> ours,
                   c10::function_ref<Tensor()> aten) {
  const auto with_version = [&] {
    Outcome<Tensor> outcome = ours();
    if (outcome) bump_version(*operands.front());
    return outcome;
  };
  drop_in(operands, with_version, aten);
}

}  // namespace tchk::bridge
