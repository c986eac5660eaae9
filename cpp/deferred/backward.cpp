#include "cpp/deferred/backward.h"

#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/graph_task.h>

#include <utility>

namespace tchk::deferred {
namespace {

// A pass starts from such a gradient, and nothing may be in the queue by then.
bool may_begin_pass(const Invocation& call) {
  return call.op.name == std::string_view("aten::ones_like") && !call.operands().empty() &&
         call.operands().front().tensor->requires_grad();
}

bool has_only_stream(c10::Stream stream) {
  const auto& nodes = *torch::autograd::get_current_graph_task_nodes_in_graph();
  return std::all_of(nodes.begin(), nodes.end(),
                     [&](const auto& node) { return node->stream().value_or(stream) == stream; });
}

}  // namespace

bool BackwardPasses::may_defer(const Invocation& call, c10::Stream stream) {
  const int pass = torch::autograd::get_current_graph_task_id();
  if (pass < 0) {
    callers_stream_ = stream;
    return !may_begin_pass(call);
  }
  if (std::exchange(pass_, pass) != pass) {
    stays_on_stream_ = callers_stream_ && has_only_stream(*callers_stream_);
  }
  return stays_on_stream_;
}

}  // namespace tchk::deferred
