#include "cpp/deferred/check.h"

#include <ATen/ops/allclose.h>

#include <map>
#include <set>

#include "cpp/deferred/limits.h"
#include "cpp/deferred/made_up.h"
#include "cpp/deferred/plain_ops.h"
#include "cpp/install/verify.h"

namespace tchk::deferred {
namespace {

// The buffers that the group's nodes use, and that none of them makes.
std::map<uint32_t, Contents> inputs_of(const Plan& plan, const Group& group) {
  std::map<uint32_t, Contents> inputs;
  std::set<uint32_t> made;
  for (const uint32_t n : group.nodes) {
    const Node& node = plan.nodes[n];
    const Signature& signature = *node.signature;
    for (size_t i = 0; i < signature.parameters.size(); ++i) {
      const uint32_t buffer = plan.views[node.first_operand + i].buffer;
      if (made.count(buffer) > 0) continue;
      const at::ScalarType dtype = signature.parameters[i].type.dtype;
      Contents& contents = inputs.try_emplace(buffer, Contents{dtype, {}}).first->second;
      const int64_t count = signature.lowered->index_count;
      if (count == 0 || i != signature.lowered->indices) continue;
      // Wide indices are valid as narrow ones too.
      if (!contents.limit || dtype == at::kLong) contents.dtype = dtype;
      contents.limit = std::min(count, contents.limit.value_or(count));
    }
    for (size_t i = 0; i < signature.made.size(); ++i) made.insert(node.first_made + i);
  }
  return inputs;
}

// What a node writes.
struct Result {
  int64_t offset;
  const TensorType* type;
  bool is_summed_by_atomics;
};

// By their buffers. Where nodes write the same one, the last counts.
std::map<uint32_t, Result> results_of(const Plan& plan, c10::ArrayRef<uint32_t> nodes) {
  std::map<uint32_t, Result> results;
  for (const uint32_t n : nodes) {
    const Node& node = plan.nodes[n];
    const Signature& signature = *node.signature;
    for (size_t i = 0; i < signature.parameters.size(); ++i) {
      const auto [buffer, offset] = plan.views[node.first_operand + i];
      if (signature.parameters[i].is_written)
        results[buffer] = {offset, &signature.parameters[i].type, signature.lowered->scatters};
    }
    for (size_t i = 0; i < signature.made.size(); ++i)
      results[node.first_made + i] = {0, &signature.made[i].type, false};
  }
  return results;
}

// A launcher that reads from `memory`, and writes only to copies.
Launcher trial_on(const std::vector<Memory>& memory, const Plan& plan, const Group& group) {
  Launcher launcher(plan);
  const std::map<uint32_t, Result> results = results_of(plan, group.nodes);
  for (const auto& [b, contents] : inputs_of(plan, group)) {
    const auto& [storage, origin] = launcher.memory[b] = memory[b];
    if (!storage || results.count(b) == 0) continue;
    const Memory copy = Memory::like(plan.buffers[b], plan.stream.device());
    const Extent touched = plan.buffers[b].touched;
    elements_of(copy.storage, at::kByte)
        .narrow(0, touched.begin - copy.origin, touched.bytes())
        .copy_(elements_of(storage, at::kByte).narrow(0, touched.begin - origin, touched.bytes()));
    launcher.memory[b] = copy;
  }
  return launcher;
}

std::vector<Values> trials_for(const Plan& plan, const Group& group) {
  const auto any_node = [&](bool Lowered::* fact) {
    return std::any_of(group.nodes.begin(), group.nodes.end(),
                       [&](uint32_t node) { return *plan.nodes[node].signature->lowered.*fact; });
  };
  // Only the tests run kernels on the CPU, where aten's NaNs and casts are not those of a GPU.
  if (plan.stream.device().is_cpu()) return {Values::kOrdinary};
  const int64_t wanted =
      any_node(&Lowered::may_hide_fault) ? limits::kElementsInLargeCheck : limits::kElementsInCheck;
  std::vector<Values> trials = {Values::kHard, Values::kAnyBits};
  trials.resize(std::clamp<int64_t>(wanted / group.elements, 3, limits::kMaxTrials),
                Values::kOrdinary);
  if (any_node(&Lowered::reduces)) trials.push_back(Values::kCancelling);
  return trials;
}

// aten's own bits vary from run to run, but by far less than this share of the largest sum.
std::optional<std::string> compare_sums(const Tensor& ours, const Tensor& aten) {
  const auto largest = aten.nan_to_num(0, 0, 0).abs_().max().item<double>();
  if (at::allclose(ours, aten, 0, largest / 100, /*equal_nan=*/true)) return std::nullopt;
  return "its sums differ from aten's by more than their order explains";
}

// Sums by atomics can be compared only if the inputs `are_ordinary`. Others may overflow or cancel.
std::optional<std::string> compare_group(const std::vector<Memory>& memory, const Plan& plan,
                                         const Group& group, bool are_ordinary) {
  Launcher ours = trial_on(memory, plan, group), aten = trial_on(memory, plan, group);
  ours.launch({0, &group});
  Steps steps;
  for (const uint32_t node : group.nodes) steps.add(plan, node);
  const std::map<uint32_t, Result> stored = results_of(plan, group.stored);

  std::optional<std::string> difference;
  size_t done = 0;
  aten.launch(steps, done, [&](uint32_t buffer) {
    const Memory theirs = std::exchange(aten.memory[buffer], {});
    // The kernel leaves out the results of a stored node that nobody wants.
    const bool is_stored = stored.count(buffer) > 0 && ours.memory[buffer].storage;
    if (difference || !theirs.storage || !is_stored) return;
    const Result& result = stored.at(buffer);
    const auto in = [&](const Memory& side) {
      return result.type->view(side.storage, result.offset - side.origin);
    };
    if (!result.is_summed_by_atomics) {
      difference = install::compare_bits(in(ours.memory[buffer]), in(theirs));
    } else if (are_ordinary) {
      difference = compare_sums(in(ours.memory[buffer]), in(theirs));
    }
  });
  return difference;
}

}  // namespace

std::optional<std::string> check_on(const std::vector<Memory>& memory, const Plan& plan,
                                    const Group& group) {
  const PlainOps plain;
  return compare_group(memory, plan, group, /*are_ordinary=*/false);
}

std::optional<std::string> check_on_hard_values(const Plan& plan, const Group& group) {
  const PlainOps plain;
  const std::map<uint32_t, Contents> inputs = inputs_of(plan, group);
  std::vector<Memory> memory(plan.buffers.size());
  for (const auto& [buffer, contents] : inputs)
    memory[buffer] = Memory::like(plan.buffers[buffer], plan.stream.device());
  MadeUpValues made_up;
  for (const Values values : trials_for(plan, group)) {
    for (const auto& [buffer, contents] : inputs)
      made_up.fill(memory[buffer].storage, contents, values);
    if (auto difference = compare_group(memory, plan, group, values == Values::kOrdinary))
      return difference;
  }
  return std::nullopt;
}

}  // namespace tchk::deferred
