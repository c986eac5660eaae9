// `fuse`, `Graphed` and their counts.
#include "cpp/bridge/casts.h"

namespace tchk::bridge {

std::unique_ptr<deferred::Scope> begin_scope() {
  return std::make_unique<deferred::Scope>(nullptr);
}

std::unique_ptr<deferred::Scope> begin_scope_with(deferred::Cache& cache) {
  return std::make_unique<deferred::Scope>(&cache);
}

std::unique_ptr<deferred::Pause> pause() {
  return std::make_unique<deferred::Pause>(deferred::Cause{deferred::Reason::kOwnFunction});
}

std::unique_ptr<deferred::Cache> new_cache() { return std::make_unique<deferred::Cache>(); }

size_t graph_count(const deferred::Cache& cache) { return cache.plans.graph_count(); }

void set_max_graphs(deferred::Cache& cache, size_t max_graphs) {
  cache.plans.set_max_graphs(max_graphs);
}

void keep_inputs(TensorsArg inputs) {
  deferred::flush({deferred::Reason::kOwnFunction, "Graphed::call"});
  for (const Tensor* input : to_pointers(inputs)) {
    deferred::settle(*input, /*is_written=*/false, nullptr);
    keep_for_current_stream(*input);
  }
}

BoxedTensor copy_of(const Tensor& t) {
  // A capture around this call would take a `clone` for the start of an optimizer's state.
  return boxed(t.defined() ? t.to(t.scalar_type(), /*non_blocking=*/false, /*copy=*/true) : t);
}

rust::String queued_ops() {
  deferred::Recorder* recorder = deferred::Recorder::current();
  return to_rust(recorder ? recorder->queue().to_string() : "");
}

FuseCounts fuse_counts() {
  const deferred::Counts counts = deferred::Queue::totals();
  const auto [captures, failed_captures] = deferred::PlanCache::totals();
  FuseCounts all = {
      counts.deferred, counts.fused, counts.replayed, captures, failed_captures, {}, {}};
  for (size_t reason = 0; reason < deferred::kReasons; ++reason) {
    const uint64_t ops = counts.ran_at_once[reason];
    if (ops > 0) all.ran_at_once.push_back({"", static_cast<deferred::Reason>(reason), ops});
  }
  for (const auto& [cause, flushes] : counts.flushes) {
    all.flushes.push_back({to_rust(cause.first), cause.second, flushes});
  }
  return all;
}

void defer_on_cpu(bool is_on) { deferred::deferred_device_type = is_on ? at::kCPU : at::kCUDA; }

}  // namespace tchk::bridge
