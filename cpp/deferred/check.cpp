#include "cpp/deferred/check.h"

#include <ATen/ops/from_blob.h>

#include <cstring>
#include <map>
#include <random>
#include <set>

#include "cpp/core/call.h"
#include "cpp/core/views.h"
#include "cpp/deferred/hook.h"
#include "cpp/deferred/limits.h"
#include "cpp/install/hard_values.h"
#include "cpp/install/verify.h"
#include "cpp/runtime/warnings.h"

namespace tchk::deferred {
namespace {

// While it lives, this thread's ops go straight to aten's kernels.
struct PlainOps {
  c10::impl::ForceDispatchKeyGuard keys{
      c10::default_included_set,
      (c10::default_excluded_set | c10::autograd_dispatch_keyset).add(kHookKey)};
  Nesting nested{true};
  SilencedWarnings silenced;
  at::DisableRecordFunctionGuard unobserved;
};

// One NaN hides all else in a long chain, so each kind of value has a trial of its own.
enum class Values { kOrdinary, kHard, kAnyBits };

// What a made-up buffer holds.
struct Contents {
  at::ScalarType dtype;
  // For a gather's indices, what they are under.
  std::optional<int64_t> limit;
};

// The first input repeats after this many elements, and each next one after two more. So no wrong
// stride can hide, and the inputs never meet in the same way twice.
constexpr int64_t kFirstPeriod = 65537;

// On the CPU. It draws from `random` alone, and leaves libtorch's generators as they are.
Tensor draw(Contents contents, Values values, int64_t count, std::mt19937_64& random) {
  std::vector<uint64_t> words(count);
  std::generate(words.begin(), words.end(), std::ref(random));
  if (contents.limit || contents.dtype == at::kBool) {
    for (uint64_t& word : words) word %= contents.limit.value_or(2);
    return at::from_blob(words.data(), {count}, at::kLong).to(contents.dtype, false, /*copy=*/true);
  }
  if (values == Values::kAnyBits) {
    // Multiples of an odd number reach all the values of a 16-bit type.
    auto* const halves = reinterpret_cast<char*>(words.data());
    for (int64_t i = 0; c10::elementSize(contents.dtype) == 2 && i < count; ++i) {
      const auto bits = static_cast<uint16_t>(i * 40503 + count);
      std::memcpy(halves + 2 * i, &bits, 2);
    }
    return at::from_blob(words.data(), {count}, contents.dtype).clone();
  }
  std::vector<float> numbers;
  for (const uint64_t word : words) {
    const bool is_hard = values == Values::kHard && word % 4 > 0;
    numbers.push_back(is_hard ? install::kHardValues[word / 4 % std::size(install::kHardValues)]
                              : static_cast<int32_t>(word >> 32) * 0x1p-29f);
  }
  return at::from_blob(numbers.data(), {count}, at::kFloat)
      .to(contents.dtype, false, /*copy=*/true);
}

Tensor elements_of(const c10::Storage& storage, at::ScalarType dtype) {
  return view_of(storage, dtype, {static_cast<int64_t>(storage.nbytes() / c10::elementSize(dtype))},
                 {1}, 0);
}

void fill(const c10::Storage& storage, Contents contents, Values values, int64_t period,
          std::mt19937_64& random) {
  const Tensor all = elements_of(storage, contents.dtype);
  period = std::min(all.numel(), period);
  if (period == 0) return;
  all.narrow(0, 0, period).copy_(draw(contents, values, period, random));
  for (int64_t done = period; done < all.numel(); done *= 2) {
    const int64_t count = std::min(done, all.numel() - done);
    all.narrow(0, done, count).copy_(all.narrow(0, 0, count));
  }
}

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
    if (!signature.made.empty()) made.insert(node.first_made);
  }
  return inputs;
}

// Where a fusible node's result goes.
std::pair<View, const TensorType&> target_of(const Plan& plan, const Node& node) {
  const auto& parameters = node.signature->parameters;
  for (size_t i = 0; i < parameters.size(); ++i) {
    if (parameters[i].is_written) return {plan.views[node.first_operand + i], parameters[i].type};
  }
  return {View{node.first_made, 0}, node.signature->made.front().type};
}

// A launcher that reads from `memory`, and writes only to copies.
Launcher trial_on(const std::vector<Memory>& memory, const Plan& plan, const Group& group) {
  Launcher launcher(plan);
  for (const auto& input : inputs_of(plan, group))
    launcher.memory[input.first] = memory[input.first];
  for (const uint32_t node : group.nodes) {
    const uint32_t b = target_of(plan, plan.nodes[node]).first.buffer;
    const auto [storage, origin] = launcher.memory[b];
    if (!storage || !storage.is_alias_of(memory[b].storage)) continue;
    const Memory& copy = launcher.memory[b] = Memory::like(plan.buffers[b], plan.stream.device());
    const Extent touched = plan.buffers[b].touched;
    elements_of(copy.storage, at::kByte)
        .narrow(0, touched.begin - copy.origin, touched.bytes())
        .copy_(elements_of(storage, at::kByte).narrow(0, touched.begin - origin, touched.bytes()));
  }
  return launcher;
}

std::vector<Values> trials_for(const Plan& plan, const Group& group) {
  // Only the tests run kernels on the CPU, where aten's NaNs and casts are not those of a GPU.
  if (plan.stream.device().is_cpu()) return {Values::kOrdinary};
  const auto may_hide_fault = [&](uint32_t node) {
    return plan.nodes[node].signature->lowered->may_hide_fault;
  };
  const bool is_large = std::any_of(group.nodes.begin(), group.nodes.end(), may_hide_fault);
  const int64_t wanted = is_large ? limits::kElementsInLargeCheck : limits::kElementsInCheck;
  std::vector<Values> trials = {Values::kHard, Values::kAnyBits};
  trials.resize(std::clamp<int64_t>(wanted / group.elements, 3, limits::kMaxTrials),
                Values::kOrdinary);
  return trials;
}

}  // namespace

std::optional<std::string> check_on(const std::vector<Memory>& memory, const Plan& plan,
                                    const Group& group) {
  const PlainOps plain;
  Launcher ours = trial_on(memory, plan, group), aten = trial_on(memory, plan, group);
  ours.launch({0, &group});
  Steps steps;
  for (const uint32_t node : group.nodes) steps.add(plan, node);
  std::map<uint32_t, uint32_t> stored_by;
  for (const uint32_t node : group.stored)
    stored_by[target_of(plan, plan.nodes[node]).first.buffer] = node;

  std::optional<std::string> difference;
  size_t done = 0;
  aten.launch(steps, done, [&](uint32_t buffer) {
    const Memory theirs = std::exchange(aten.memory[buffer], {});
    if (difference || !theirs.storage || stored_by.count(buffer) == 0) return;
    const auto target = target_of(plan, plan.nodes[stored_by[buffer]]);
    const auto result_in = [&](const Memory& side) {
      return target.second.view(side.storage, target.first.offset - side.origin);
    };
    difference = install::compare_bits(result_in(ours.memory[buffer]), result_in(theirs));
  });
  return difference;
}

std::optional<std::string> check_on_hard_values(const Plan& plan, const Group& group) {
  const PlainOps plain;
  std::mt19937_64 random;
  std::vector<Memory> memory(plan.buffers.size());
  for (const Values values : trials_for(plan, group)) {
    int64_t period = kFirstPeriod;
    for (const auto& [buffer, contents] : inputs_of(plan, group)) {
      if (!memory[buffer].storage)
        memory[buffer] = Memory::like(plan.buffers[buffer], plan.stream.device());
      fill(memory[buffer].storage, contents, values, std::exchange(period, period + 2), random);
    }
    if (auto difference = check_on(memory, plan, group)) return difference;
  }
  return std::nullopt;
}

}  // namespace tchk::deferred
