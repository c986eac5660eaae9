#include "cpp/graphed/replayer.h"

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
  const auto copy_in = [&] {
    for (size_t i = 0; i < inputs.size(); ++i) copy_elements(input_buffers[i], *inputs[i]);
    gradients.copy_in();
  };
  const auto copy_out = [&] {
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (writes.to_inputs[i]) copy_elements(*inputs[i], input_buffers[i]);
    }
    gradients.copy_out();
    for (const Result& result : results) {
      call.tensors.push_back(hand_over(result.buffer, result.had_history));
    }
  };
  call.event = graph->replay(copy_in, copy_out);
  return call;
}

}  // namespace tchk::graphed
