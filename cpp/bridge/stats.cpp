// The counts and the profiler.
#include "cpp/bridge/casts.h"
#include "cpp/core/counters.h"

namespace tchk::bridge {
namespace {

Tally tally_of(Totals totals) { return {totals.served, totals.declined}; }

}  // namespace

Tally thread_tally() { return tally_of(thread_totals()); }

Tally process_tally() { return tally_of(process_totals()); }

rust::Vec<OpCounts> op_counts() {
  rust::Vec<OpCounts> all;
  for (const Op* op : Op::all()) {
    OpCounts counts = {to_rust(op->name), op->served, op->verified, {}};
    for (size_t reason = 0; reason < kDeclineReasons; ++reason) {
      const uint64_t calls = op->declined[reason];
      if (calls > 0) counts.declined.push_back({static_cast<Decline>(reason), calls});
    }
    all.push_back(std::move(counts));
  }
  return all;
}

std::unique_ptr<Profiler> start_profiler() {
  deferred::flush({deferred::Reason::kOwnFunction, "profile"});
  return std::make_unique<Profiler>();
}

void save_profile(Profiler& profiler, rust::Slice<const uint8_t> path) {
  deferred::flush({deferred::Reason::kOwnFunction, "profile"});
  profiler.save({path.begin(), path.end()});
}

}  // namespace tchk::bridge
