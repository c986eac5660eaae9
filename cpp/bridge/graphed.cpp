// The steps of which Rust's `Graphed` makes a call.
#include "cpp/bridge/casts.h"
#include "cpp/bridge/entry.h"
#include "cpp/graphed/signature.h"
#include "cpp/runtime/observer.h"

namespace tchk::bridge {

// Inside another function's rehearsal or capture, the ops belong to that function.
bool can_graph() {
  return runtime::is_available() && !ThreadObserver::current() && !runtime::is_thread_capturing();
}

rust::Vec<int64_t> signature_of(TensorsArg inputs) {
  const std::vector<int64_t> numbers = graphed::signature_of(to_pointers(inputs));
  rust::Vec<int64_t> signature;
  signature.reserve(numbers.size());
  std::copy(numbers.begin(), numbers.end(), std::back_inserter(signature));
  return signature;
}

void add_gradient_pattern(const graphed::Trace& trace, rust::Vec<int64_t>& signature) {
  for (const bool is_filled : graphed::gradient_pattern(trace.parameters))
    signature.push_back(is_filled);
}

std::unique_ptr<graphed::Run> begin_eager_run(TensorsArg inputs) {
  return graphed::begin_eager_run(to_pointers(inputs));
}

std::unique_ptr<graphed::Run> begin_rehearsal(TensorsArg inputs, const TracePtr& earlier) {
  return graphed::begin_rehearsal(to_pointers(inputs), earlier.get());
}

std::unique_ptr<graphed::Run> begin_captured_run(TensorsArg inputs, const graphed::Trace& rehearsal,
                                                 const ReplayerPtr& sibling) {
  return graphed::begin_captured_run(to_pointers(inputs), rehearsal, sibling.get());
}

BoxedTensors arguments_of(const graphed::Run& run) { return boxed(run.arguments()); }

void receive_results(graphed::Run& run, TensorsArg results) { run.receive(to_pointers(results)); }

Finished finish_run(graphed::Run& run) {
  Queued results = queued(run.finish());
  return {std::move(results), run.trace, run.replayer};
}

Verdict judge(const graphed::Trace& trace, const TracePtr& earlier) {
  return {trace.gpu.has_value(), trace.ran_script, !trace.parameters.empty(),
          to_rust(trace.objection(earlier.get()))};
}

bool can_capture_with(const graphed::Trace& rehearsal, TensorsArg inputs) {
  return rehearsal.writes.allow_copies_of(to_pointers(inputs));
}

bool can_replay_with(const graphed::Replayer& replayer, TensorsArg inputs) {
  return replayer.writes.allow_copies_of(to_pointers(inputs));
}

Queued replay_call(const graphed::Replayer& replayer, TensorsArg inputs) {
  const Entry entry(TCHK_OP("Graphed::call"), {});
  return queued(replayer.call(to_pointers(inputs)));
}

}  // namespace tchk::bridge
