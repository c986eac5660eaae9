#include "cpp/graphed/replayer.h"

#include <ATen/ops/empty_like.h>
#include <c10/core/GradMode.h>

#include "cpp/core/views.h"
#include "cpp/graphed/buffers.h"

namespace tchk::graphed {
namespace {

// The two repeat their elements alike, if at all, and aten refuses to write an element twice.
void copy_elements(const Tensor& target, const Tensor& source) {
  unexpanded(target).copy_(unexpanded(source));
}

}  // namespace

Pending Replayer::call(TensorPtrs inputs) const {
  const c10::NoGradGuard unrecorded;
  Pending call;
  // Memory can run out, so all of it is taken before the replay has any effect.
  for (const Result& result : results) {
    call.tensors.push_back(result.buffer.defined() ? at::empty_like(result.buffer) : Tensor());
  }
  std::vector<Tensor> new_gradients;
  const auto copy_in = [&] {
    for (size_t i = 0; i < inputs.size(); ++i) {
      keep_for_current_stream(*inputs[i]);
      copy_elements(input_buffers[i], *inputs[i]);
    }
    gradients.copy_in();
    new_gradients = gradients.allocate();
  };
  const auto copy_out = [&] {
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (writes.to_inputs[i]) copy_elements(*inputs[i], input_buffers[i]);
    }
    gradients.copy_out(new_gradients);
    for (size_t i = 0; i < results.size(); ++i) {
      Tensor& copy = call.tensors[i];
      if (copy.defined()) copy = hand_over(copy.copy_(results[i].buffer), results[i].had_history);
    }
  };
  call.event = graph->replay(copy_in, copy_out);
  return call;
}

}  // namespace tchk::graphed
