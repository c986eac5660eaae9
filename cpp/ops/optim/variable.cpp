#include "cpp/ops/optim/variable.h"

#include <ATen/MemoryOverlap.h>
#include <ATen/ops/view_as_real.h>
#include <ATen/ops/zeros.h>
#include <ATen/ops/zeros_like.h>

#include "cpp/core/checks.h"
#include "cpp/runtime/capture.h"
#include "cpp/runtime/error.h"

namespace tchk::optim {
namespace {

void require_updatable(const Tensor& t, const char* name) {
  require_writable(t, name);
  if (at::has_internal_overlap(t) == at::MemOverlap::Yes) {
    invalid("`", name, "` must have memory for each element, but is expanded");
  }
}

bool suits(const Tensor& buffer, const Tensor& weight) {
  return buffer.device() == weight.device() && buffer.scalar_type() == working_dtype(weight) &&
         (have_same_strides(buffer, weight) || !weight.is_non_overlapping_and_dense());
}

}  // namespace

void check_variable(const Variable& variable, bool is_clipped) {
  const Tensor &weight = variable.weight, &gradient = variable.gradient();
  const char *name = variable.name.c_str(), *gradient_name = variable.gradient_name.c_str();
  require_data(weight, name);
  require_data(gradient, gradient_name);
  require_same_device(gradient, gradient_name, weight, name);
  require_same_shape(gradient, gradient_name, weight, name);
  require_updatable(weight, name);
  if (is_clipped) require_updatable(gradient, gradient_name);
}

at::ScalarType working_dtype(const Tensor& weight) {
  return c10::promoteTypes(weight.scalar_type(), at::kFloat);
}

bool have_same_strides(const Tensor& a, const Tensor& b) {
  for (int64_t d = 0; d < a.dim(); ++d) {
    if (a.sizes()[d] > 1 && a.strides()[d] != b.strides()[d]) return false;
  }
  return true;
}

Tensor as_real(const Tensor& t) { return t.is_complex() ? at::view_as_real(t) : t; }

void fit_state(const Variable& variable, size_t buffers) {
  if (buffers == 0) return;
  const Tensor& weight = variable.weight;
  State& state = *variable.state;
  const bool exists = state.steps.defined();
  if (exists && state.buffers[0].sizes() != weight.sizes()) {
    invalid("`", variable.name, "` must keep the shape that it was trained with, ",
            state.buffers[0].sizes(), ", but has ", weight.sizes(), "; make a new Optimizer");
  }
  if (exists && suits(state.buffers[0], weight)) return;

  if (runtime::is_thread_capturing()) {
    fail(Fault::kNotCapturable, "`", variable.name, "` has no state yet, and every replay would ",
         "be its first step; run one step before capturing, or use fuse");
  }
  State fitted = {at::zeros({}, weight.options().dtype(at::kLong)), {}};
  if (exists) fitted.steps.copy_(state.steps);
  for (size_t i = 0; i < buffers; ++i) {
    fitted.buffers.push_back(at::zeros_like(weight, working_dtype(weight)));
    if (exists) fitted.buffers[i].copy_(state.buffers[i]);
  }
  state = std::move(fitted);
}

}  // namespace tchk::optim
