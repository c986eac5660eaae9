#include "cpp/graphed/buffers.h"

#include <ATen/ops/empty_strided.h>
#include <ATen/ops/from_blob.h>
#include <torch/csrc/autograd/functions/basic_ops.h>

#include <numeric>

namespace tchk::graphed {
namespace {

// A few columns of a data set would otherwise take as much memory as all of it.
at::DimVector strides_with_short_gaps(const Tensor& t) {
  // Cutting whole multiples of this keeps every row's alignment.
  constexpr int64_t kStep = 256;
  at::DimVector strides(t.strides()), dims(t.dim());
  std::iota(dims.begin(), dims.end(), 0);
  std::sort(dims.begin(), dims.end(), [&](auto a, auto b) { return t.stride(a) < t.stride(b); });
  int64_t extent = 1, short_extent = 1;
  for (const int64_t d : dims) {
    if (t.size(d) <= 1 || t.stride(d) == 0) continue;
    const int64_t gap = t.stride(d) - extent;
    // The dimensions interleave or overlap.
    if (gap < 0) return at::DimVector(t.strides());
    strides[d] = short_extent + std::min(gap, kStep + gap % kStep);
    extent = t.stride(d) * t.size(d);
    short_extent = strides[d] * t.size(d);
  }
  return strides;
}

}  // namespace

Tensor stand_in_for(const Tensor& input) {
  return at::empty_strided(input.sizes(), strides_with_short_gaps(input), input.options())
      .set_requires_grad(input.requires_grad());
}

Tensor borrowed(const Tensor& t) {
  return at::for_blob(const_cast<void*>(t.const_data_ptr()), t.sizes())
      .strides(t.strides())
      .options(t.options())
      .target_device(t.device())
      .make_tensor();
}

Tensor hand_over(const Tensor& copy, bool had_history) {
  if (!had_history) return copy;
  const c10::AutoGradMode records(true);
  torch::autograd::DelayedError barrier(
      "gradients cannot pass through Graphed::call; run the backward pass inside the function, or "
      "detach its result",
      /*num_inputs=*/1);
  return barrier.apply({copy.set_requires_grad(true)}).front();
}

}  // namespace tchk::graphed
