#include "cpp/graphed/trace.h"

#include "cpp/runtime/runtime.h"

namespace tchk::graphed {
namespace {

std::string first_difference(const std::vector<Trace::Step>& earlier,
                             const std::vector<Trace::Step>& later) {
  // Both lists end in the step that returns the results, so neither is a prefix of the other.
  for (size_t at = 0; at < std::min(earlier.size(), later.size()); ++at) {
    const Trace::Step &a = earlier[at], &b = later[at];
    if (a.op != b.op || a.arguments.size() != b.arguments.size()) {
      return c10::str("op ", at + 1, " was ", a.op, "(", c10::Join(", ", a.arguments),
                      ") in one run and ", b.op, "(", c10::Join(", ", b.arguments),
                      ") in the next");
    }
    for (size_t position = 0; position < a.arguments.size(); ++position) {
      if (a.arguments[position] == b.arguments[position]) continue;
      return c10::str("argument ", position + 1, " of ", a.op, " was ", a.arguments[position],
                      " in one run and ", b.arguments[position], " in the next");
    }
  }
  return {};
}

}  // namespace

bool Writes::allow_copies_of(TensorPtrs inputs) const {
  for (size_t i = 0; i < inputs.size(); ++i) {
    const c10::StorageImpl* storage = storage_of(*inputs[i]);
    for (size_t j = 0; j < i; ++j) {
      if (storage_of(*inputs[j]) == storage && (to_inputs[i] || to_inputs[j])) return false;
    }
    const auto found = outside.find(storage);
    if (found != outside.end() && (to_inputs[i] || found->second.is_written)) return false;
  }
  return true;
}

bool Trace::is_current() const {
  const auto is_dropped = [](const auto& entry) {
    return runtime::is_dropped(entry.second.storage);
  };
  const auto is_switched = [](const Handle& handle) {
    const Tensor live = locked(handle.tensor);
    return live.defined() && live.requires_grad() != handle.requires_grad;
  };
  return std::none_of(writes.outside.begin(), writes.outside.end(), is_dropped) &&
         std::none_of(handles.begin(), handles.end(), is_switched);
}

std::string Trace::objection(const Trace* earlier) const {
  if (!fault.empty() || earlier == nullptr) return fault;
  const std::string difference = first_difference(earlier->steps, steps);
  if (difference.empty()) return {};
  return difference +
         ", and a graph would freeze it; pass what changes as an input, keep it in a GPU tensor "
         "that is updated in place, or leave that code out of the function; tch's Adam counts its "
         "steps on the CPU, so use tch_kernels::Optimizer in its place";
}

}  // namespace tchk::graphed
