#include "cpp/deferred/matmul_probe.h"

#include <ATen/ops/bmm.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>

#include "cpp/deferred/made_up.h"
#include "cpp/deferred/plain_ops.h"
#include "cpp/install/verify.h"
#include "cpp/runtime/waits.h"

namespace tchk::deferred {
namespace {

// Both dtypes hold them, and a sum that has the large one drops the small one.
constexpr float kLarge = 0x1p15f, kSmall = 0x1p-14f;

// How far each factor lies from an address that has all the alignment that libraries look for.
std::array<int64_t, 2> leads_of(const Plan& plan, const Node& node) {
  const auto lead_of = [&](View view) -> int64_t {
    const auto base = reinterpret_cast<uintptr_t>(plan.buffers[view.buffer].base);
    return (base + view.offset) % Plan::kAlignment;
  };
  return {lead_of(plan.views[node.first_operand]), lead_of(plan.views[node.first_operand + 1])};
}

// Each of `count` rows asks about another product. A prime scatters them, so that any tile of a
// matmul has some from all over.
int64_t asked_by(int64_t row, int64_t count) { return 1 + row * 7919 % count; }

// The row that asks about a product has the small number there, right after the large one has
// cancelled. That is left only if it starts a step. There is no room to ask so about product 1,
// whose row has the small number first. That is left only if the last step is summed apart.
Tensor questions(const TensorType& left, c10::Device device) {
  const int64_t depth = left.sizes[2], count = depth - 1;
  std::vector<float> rows(count * depth);
  for (int64_t row = 0; row < count; ++row) {
    float* const first = &rows[row * depth];
    if (const int64_t asked = asked_by(row, count); asked > 1) {
      first[0] = kLarge, first[asked - 1] = -kLarge, first[asked] = kSmall;
    } else {
      first[0] = kSmall, first[depth - 2] = kLarge, first[depth - 1] = -kLarge;
    }
  }
  const Tensor all = at::empty(left.sizes, at::device(device).dtype(left.dtype));
  fill_by_repeating(all.view(-1), at::from_blob(rows.data(), {count * depth}).to(left.dtype));
  return all;
}

std::vector<uint32_t> probe(const Signature& signature, std::array<int64_t, 2> leads,
                            c10::Device device) {
  const TensorType &left = signature.parameters[0].type, &right = signature.parameters[1].type;
  const int64_t count = left.sizes[2] - 1, rows = left.sizes[0] * left.sizes[1];
  // Only the tests fuse on the CPU, where they look at the groups.
  if (device.is_cpu()) {
    std::vector<uint32_t> starts;
    for (uint32_t at = 16; at < left.sizes[2]; at += 16) starts.push_back(at);
    return starts;
  }
  if (rows < count) return {};

  const auto room_for = [&](const TensorType& type, int64_t lead) {
    return c10::Storage(c10::Storage::use_byte_size_t(), lead + type.span,
                        c10::GetAllocator(device.type()), /*resizable=*/true);
  };
  const Tensor asking =
      left.view(room_for(left, leads[0]), leads[0]).copy_(questions(left, device));
  const c10::Storage ones = room_for(right, leads[1]);
  fill_by_repeating(elements_of(ones, right.dtype), at::empty(1, right.dtype).fill_(1));
  const Tensor answers = at::bmm(asking, right.view(ones, leads[1])).view({rows, -1});

  if (install::compare_bits(answers.slice(0, count), answers.slice(0, 0, rows - count))) return {};
  const Tensor first = answers.slice(0, 0, count).cpu().to(at::kFloat);
  std::vector<uint32_t> starts;
  for (int64_t row = 0, columns = first.size(1); row < count; ++row) {
    const float* const sums = first.const_data_ptr<float>() + row * columns;
    if (std::count(sums, sums + columns, sums[0]) != columns) return {};
    if (sums[0] == kSmall) starts.push_back(asked_by(row, count));
  }
  std::sort(starts.begin(), starts.end());
  return starts;
}

// The parts of several heads may be interleaved. Weights that are wanted have to be stored anyway.
std::vector<const Node*> matmuls_around_softmax(const Plan& plan) {
  std::vector<const Node*> matmuls;
  size_t before_softmax = 0;
  for (const Node& node : plan.nodes) {
    if (!node.may_fuse) continue;
    if (node.signature->lowered->multiplies) matmuls.push_back(&node);
    if (before_softmax == 0 && node.signature->op.name == std::string_view("aten::_softmax") &&
        plan.buffers[node.first_made].demand != Demand::kNeeded)
      before_softmax = matmuls.size();
  }
  if (before_softmax == 0 || before_softmax == matmuls.size()) matmuls.clear();
  return matmuls;
}

}  // namespace

bool probe_matmuls(const Plan& plan) try {
  for (const Node* node : matmuls_around_softmax(plan)) {
    auto& known = node->signature->lowered->step_starts;
    const auto leads = leads_of(plan, *node);
    if (known.count(leads) > 0) continue;
    if (!runtime::may_wait(plan.stream.device())) return false;
    const PlainOps plain;
    known.emplace(leads, probe(*node->signature, leads, plan.stream.device()));
  }
  return true;
} catch (const c10::OutOfMemoryError&) {
  return false;
}

c10::ArrayRef<uint32_t> step_starts(const Plan& plan, const Node& node) {
  const auto& known = node.signature->lowered->step_starts;
  const auto found = known.empty() ? known.end() : known.find(leads_of(plan, node));
  return found == known.end() ? c10::ArrayRef<uint32_t>() : found->second;
}

}  // namespace tchk::deferred
