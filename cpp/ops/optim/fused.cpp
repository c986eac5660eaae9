#include "cpp/ops/optim/fused.h"

#include "cpp/core/dispatcher.h"
#include "cpp/core/elements.h"
#include "cpp/core/host_operands.h"
#include "cpp/core/reach.h"
#include "cpp/core/views.h"
#include "cpp/ops/map/engine.h"
#include "cpp/runtime/capture.h"
#include "cpp/runtime/stream.h"

namespace tchk::optim {
namespace {

Outcome<> covers(const Variable& variable, c10::Device device) {
  const Tensor &weight = variable.weight, &gradient = variable.gradient();
  TCHK_TRY(share_gpu({&weight, &gradient}));
  if (weight.device() != device) return Decline::kDevice;
  TCHK_TRY(store_their_values({&weight, &gradient}));
  const at::ScalarType dtype = weight.scalar_type();
  if (!is_computed(dtype) || gradient.scalar_type() != dtype) return Decline::kDtype;
  return ok_if(weight.is_non_overlapping_and_dense() && have_same_strides(weight, gradient),
               Decline::kLayout);
}

// Which variables share memory with another, as tied weights do. They must be updated in turn.
std::vector<bool> find_overlaps(Variables variables) {
  std::vector<const Tensor*> tensors;
  for (const Variable* variable : variables) {
    tensors.insert(tensors.end(), {&variable->weight, &variable->gradient()});
  }
  std::vector<bool> overlaps(variables.size());
  Span furthest = {};
  for (const Span& span : sorted_spans(tensors)) {
    if (span.start < furthest.end) {
      overlaps[span.position / 2] = overlaps[furthest.position / 2] = true;
    }
    if (span.end > furthest.end) furthest = span;
  }
  return overlaps;
}

}  // namespace

Division divide(Variables variables, c10::Device device) {
  const std::vector<bool> overlaps = find_overlaps(variables);
  Division division;
  for (size_t i = 0; i < variables.size(); ++i) {
    Outcome<> covered = covers(*variables[i], device);
    if (covered && overlaps[i]) covered = Decline::kOverlap;
    (covered ? division.fused : division.stock).push_back(variables[i]);
    if (!covered && !division.reason) division.reason = covered.reason();
  }
  return division;
}

FusedVariables::FusedVariables(Variables variables, const Tensor& settings)
    : variables_(variables), launch_(settings.device()) {
  const auto* all_settings = static_cast<const kernels::Settings*>(launch_.read(settings));
  std::vector<kernels::Variable> entries(variables.size());
  for (size_t i = 0; i < entries.size(); ++i) {
    const Variable& variable = *variables[i];
    kernels::Variable& entry = entries[i];
    entry.weight = launch_.write(variable.weight);
    entry.gradient = launch_.write(variable.gradient());
    if (const State& state = *variable.state; state.steps.defined() && state.steps.is_cuda()) {
      entry.steps = launch_.write_as<int64_t>(state.steps);
      for (size_t b = 0; b < state.buffers.size(); ++b) {
        entry.buffers[b] = launch_.write_as<float>(state.buffers[b]);
      }
    }
    entry.settings = all_settings + variable.row;
    entry.elements = variable.weight.numel();
    entry.end_tile = table_.tiles += kernels::tiles_of(entry.elements);
    entry.dtype = kernel_dtype(variable.weight.scalar_type()).value();
  }
  auto* table = scratch<kernels::Variable>(entries.size());
  upload(table, entries);
  table_.variables = table;
  table_.count = entries.size();
  factors_ = scratch<kernels::Factors>(entries.size());
}

void FusedVariables::upload(kernels::Variable* table,
                            const std::vector<kernels::Variable>& entries) {
  if (entries.size() <= kernels::kVariablesInLaunch || runtime::is_capturing(launch_.device())) {
    return runtime::check(
        kernels::write_table(table, entries.data(), entries.size(), launch_.stream()));
  }
  const Tensor pinned = pinned_empty(entries.size() * sizeof(kernels::Variable), at::kByte);
  std::memcpy(pinned.mutable_data_ptr(), entries.data(), pinned.nbytes());
  launch_.adopt_snapshot(pinned);
  const auto* mapped = static_cast<const kernels::Variable*>(launch_.read(pinned));
  runtime::check(kernels::fetch_table(table, mapped, entries.size(), launch_.stream()));
  launch_.record();
}

void FusedVariables::write_gradient_norm(const Tensor& norm, const float* inverse_scale) {
  runtime::check(kernels::gradient_norm(launch_.write_as<float>(norm), table_, inverse_scale,
                                        scratch<float>(table_.tiles), launch_.stream()));
  bump_version(norm);
}

void FusedVariables::clip(const Clip& clip) {
  runtime::check(kernels::clip_gradients(table_, clip, launch_.stream()));
  for (const Variable* variable : variables_) bump_version(variable->gradient());
}

void FusedVariables::step(const Rule& rule, size_t buffers, const Clip& clip,
                          const Tensor& total_steps) {
  runtime::check(kernels::step(table_, rule, buffers, clip, launch_.write_as<int64_t>(total_steps),
                               factors_, launch_.stream()));
  for (const Variable* variable : variables_) {
    bump_version(variable->weight);
    if (clip.kind != ClipKind::kNone) bump_version(variable->gradient());
  }
}

}  // namespace tchk::optim
