#include "cpp/core/counters.h"

#include <map>
#include <mutex>

namespace tchk {
namespace {

struct OpRegistry {
  std::mutex mutex;
  std::map<std::string, Op> ops;
};

// Never destroyed: other threads can run ops while the process exits.
OpRegistry& op_registry() {
  static auto* registry = new OpRegistry;
  return *registry;
}

thread_local Totals own_totals;

}  // namespace

Op& Op::named(const char* name) {
  const std::lock_guard lock(op_registry().mutex);
  return op_registry().ops.try_emplace(name, name).first->second;
}

std::vector<const Op*> Op::all() {
  const std::lock_guard lock(op_registry().mutex);
  std::vector<const Op*> ops;
  for (const auto& [name, op] : op_registry().ops) ops.push_back(&op);
  return ops;
}

void Op::count(std::optional<Decline> reason) {
  ++(reason ? own_totals.declined : own_totals.served);
  (reason ? declined[static_cast<size_t>(*reason)] : served)
      .fetch_add(1, std::memory_order_relaxed);
}

Totals thread_totals() { return own_totals; }

Totals process_totals() {
  Totals totals;
  for (const Op* op : Op::all()) {
    totals.served += op->served;
    for (const auto& calls : op->declined) totals.declined += calls;
  }
  return totals;
}

}  // namespace tchk
