#include "cpp/deferred/parking.h"

#include <torch/csrc/autograd/graph_task.h>

#include <numeric>

#include "cpp/deferred/limits.h"

namespace tchk::deferred {
namespace {

bool is_held_result(const Buffer& buffer) {
  return !buffer.is_input() && !buffer.pending->expired();
}

// The program may have dropped the inputs since. The margin is wider than the compiler's.
bool wastes_memory(const Plan& set) {
  int64_t kept = 0, saved = 0;
  for (const Buffer& buffer : set.buffers) {
    if (buffer.is_input() && buffer.storage.unique()) kept += buffer.bytes();
    if (is_held_result(buffer)) saved += buffer.bytes();
  }
  return kept > saved + saved / 4;
}

bool may_be_saved(const Plan& set) {
  return std::any_of(set.buffers.begin(), set.buffers.end(), [](const Buffer& buffer) {
    return buffer.may_be_saved && is_held_result(buffer);
  });
}

bool makes(const Plan& set, const c10::StorageImpl* storage) {
  return std::any_of(set.buffers.begin(), set.buffers.end(), [&](const Buffer& buffer) {
    return !buffer.is_input() && buffer.pending->_unsafe_get_target() == storage;
  });
}

}  // namespace

std::vector<Plan> Parking::split_off(Plan& plan, const std::vector<std::vector<uint32_t>>& sets,
                                     Producer& producer, OnInput on_input) {
  std::vector<Plan> split;
  for (const std::vector<uint32_t>& nodes : sets) {
    std::vector<bool> is_made(plan.buffers.size());
    for (const uint32_t n : nodes) {
      const Node& node = plan.nodes[n];
      for (size_t i = 0; i < node.signature->parameters.size(); ++i) {
        const uint32_t b = plan.views[node.first_operand + i].buffer;
        if (!is_made[b] && !plan.buffers[b].storage) plan.revive(b, producer);
      }
      for (uint32_t b = node.first_made; b < node.first_made + node.signature->made.size(); ++b) {
        is_made[b] = true;
        plan.buffers[b].storage = {};
      }
    }
    split.emplace_back().adopt(plan, nodes, on_input);
  }
  return split;
}

void Parking::add(std::vector<Plan> sets) {
  for (Plan& set : sets) {
    for (Buffer& buffer : set.buffers) {
      buffer.was_parked = !buffer.is_input();
      buffer.renumber(PendingStorage::kParked);
    }
    if (torch::autograd::get_current_graph_task_id() >= 0)
      set.patience = limits::kPatienceInBackward;
    sets_.push_back(std::move(set));
  }
}

bool Parking::reads(const c10::StorageImpl* storage) const {
  return std::any_of(sets_.begin(), sets_.end(),
                     [&](const Plan& set) { return set.find_input(storage); });
}

void Parking::mark_overdue() {
  for (Plan& set : sets_) set.is_overdue = true;
}

void Parking::wake_all(Plan& plan) {
  wake_if(plan, [](const Plan&) { return true; });
}

void Parking::wake_for(c10::ArrayRef<Operand> operands, Plan& plan) {
  for (Plan& set : sets_) {
    if (--set.patience > 0) continue;
    for (Buffer& buffer : set.buffers) buffer.is_needed = true;
  }
  wake_if(plan, [&](const Plan& set) {
    return set.patience == 0 || wastes_memory(set) || may_be_saved(set) ||
           std::any_of(operands.begin(), operands.end(), [&](const Operand& operand) {
             const c10::StorageImpl* storage = storage_of(*operand.tensor);
             return makes(set, storage) || (operand.is_written && set.find_input(storage));
           });
  });
}

void Parking::wake_if(Plan& plan, c10::function_ref<bool(const Plan&)> is_due) {
  const auto leaves = [&](const Plan& set) {
    if (std::none_of(set.buffers.begin(), set.buffers.end(), is_held_result)) return true;
    if (!is_due(set)) return false;
    std::vector<uint32_t> nodes(set.nodes.size());
    std::iota(nodes.begin(), nodes.end(), 0);
    const size_t first_new = plan.buffers.size();
    // Its inputs have stayed claimed.
    plan.adopt(set, nodes, [](const c10::StorageImpl*, bool) {});
    for (size_t b = first_new; b < plan.buffers.size(); ++b) plan.buffers[b].renumber(b);
    plan.is_overdue |= set.is_overdue;
    return true;
  };
  sets_.erase(std::remove_if(sets_.begin(), sets_.end(), leaves), sets_.end());
}

}  // namespace tchk::deferred
