#include "cpp/core/call.h"

#include <utility>

namespace tchk {
namespace {

thread_local bool is_thread_nested = false;
thread_local Call* open_call = nullptr;

}  // namespace

Nesting::Nesting(bool is_nested) : was_nested_(std::exchange(is_thread_nested, is_nested)) {}

Nesting::~Nesting() { is_thread_nested = was_nested_; }

bool Nesting::is_nested() { return is_thread_nested; }

Call::Call(Op& op, TensorPtrs operands) : op_(op), outer_(open_call) {
  if (record_.isActive()) {
    std::vector<c10::IValue> inputs;
    if (record_.needsInputs()) {
      for (const Tensor* operand : operands) inputs.emplace_back(*operand);
    }
    const std::string label = "tch_kernels::" + op.name;
    record_.before(label.c_str(), &inputs);
  }
  // Last, because the destructor does not run if this constructor throws.
  open_call = this;
}

Call::~Call() { open_call = outer_; }

void Call::count(std::optional<Decline> reason) {
  open_call->op_.count(reason);
  if (!reason) mark(Mark::kServed);
}

void Call::mark(Mark mark) {
  if (!open_call || !open_call->record_.isActive()) return;
  constexpr const char* kLabels[] = {"[served]", "[waits]", "[crosses PCIe]"};
  // A graph capture does not watch this scope.
  RECORD_USER_SCOPE(kLabels[static_cast<int>(mark)]);
}

}  // namespace tchk
