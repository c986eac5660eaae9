#include "cpp/ops/map/cat.h"

#include "cpp/core/elements.h"
#include "cpp/core/reach.h"
#include "cpp/core/views.h"
#include "cpp/ops/map/engine.h"
#include "cpp/runtime/stream.h"
#include "cuda/map/concatenate.h"
#include "cuda/map/tuning.h"

namespace tchk {
namespace {

using CatInputs = c10::SmallVector<const Tensor*, 8>;

// A 1-D empty tensor fits beside any shape.
bool is_placeholder(const Tensor& t) { return t.dim() == 1 && t.numel() == 0; }

// Whether an input differs in layout from the one before.
bool has_new_layout(const CatInputs& inputs, size_t i) {
  return i == 0 || inputs[i]->sizes() != inputs[i - 1]->sizes() ||
         inputs[i]->strides() != inputs[i - 1]->strides();
}

// Also wraps `dim`. Nothing if the inputs do not fit together, or are all placeholders.
std::optional<at::DimVector> joined_shape(const CatInputs& inputs, int64_t& dim) {
  std::optional<at::DimVector> shape;
  for (const Tensor* t : inputs) {
    if (is_placeholder(*t)) continue;
    if (!shape) {
      if (!wrap_dim(dim, t->dim())) return std::nullopt;
      shape.emplace(t->sizes());
      continue;
    }
    if (t->sizes().size() != shape->size()) return std::nullopt;
    for (int64_t d = 0; d < t->dim(); ++d) {
      if (d != dim && t->size(d) != (*shape)[d]) return std::nullopt;
    }
    (*shape)[dim] += t->size(dim);
  }
  return shape;
}

// The result has the format that all the inputs suggest, if they agree.
at::MemoryFormat joined_format(const CatInputs& inputs) {
  const at::MemoryFormat format = inputs.front()->suggest_memory_format();
  const auto agrees = [&](const Tensor* t) { return t->suggest_memory_format() == format; };
  const bool is_kept =
      format != at::MemoryFormat::Contiguous && std::all_of(inputs.begin(), inputs.end(), agrees);
  return is_kept ? format : at::MemoryFormat::Contiguous;
}

int64_t count_layouts(const CatInputs& inputs) {
  int64_t count = 0;
  for (size_t i = 0; i < inputs.size(); ++i) count += has_new_layout(inputs, i);
  return count;
}

// aten fits more inputs in a launch than we do, which wins if they are small.
bool hides_its_launches(const CatInputs& inputs, int64_t layouts, int64_t bytes) {
  const int64_t launches = std::max(kernels::ceil_div(inputs.size(), kernels::kPartsInLaunch),
                                    kernels::ceil_div(layouts, kernels::kPlansInLaunch));
  return launches == 1 || bytes >= launches * tuning::kMinBytesInLaunch;
}

// `inputs` are not empty, and have `layout_count` layouts.
void launch_cat(Launch& launch, const Tensor& out, const CatInputs& inputs, int64_t dim,
                int64_t layout_count) {
  char* target = launch.write_as<char>(out);
  c10::SmallVector<kernels::Part, 8> parts;
  // Parts point into this, so it must not grow.
  c10::SmallVector<kernels::Layout<2>, 4> layouts;
  layouts.reserve(layout_count);
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Tensor& t = *inputs[i];
    if (has_new_layout(inputs, i)) {
      layouts.push_back(layout_of(t.sizes(), {&out, &t}).ordered_by(0));
    }
    parts.push_back({target, launch.read(t), &layouts.back()});
    target += t.size(dim) * out.stride(dim) * width_of(out);
  }
  runtime::check(kernels::concatenate({parts.data(), static_cast<int>(parts.size()), width_of(out)},
                                      launch.stream()));
}

}  // namespace

Outcome<Tensor> try_cat(const at::ITensorListRef& inputs, int64_t dim) {
  return try_cat_out(inputs, dim, {});
}

Outcome<Tensor> try_cat_out(const at::ITensorListRef& list, int64_t dim, const Tensor& out) {
  CatInputs inputs;
  for (const Tensor& t : list) inputs.push_back(&t);
  if (inputs.empty()) return Decline::kShape;
  const Tensor& model = out.defined() ? out : *inputs.front();
  const at::ScalarType dtype = model.scalar_type();
  const auto is_alike = [&](const Tensor* t) { return t->scalar_type() == dtype; };
  if (!is_bool_or_numeric(dtype) || !std::all_of(inputs.begin(), inputs.end(), is_alike)) {
    return Decline::kDtype;
  }
  for (const Tensor* t : inputs) TCHK_TRY(share_gpu({&model, t}));
  const auto shape = joined_shape(inputs, dim);
  if (!shape || shape->size() > kMaxMapDims) return Decline::kShape;
  if (out.defined() && !out.sizes().equals(*shape)) return Decline::kShape;
  if (out.defined()) {
    // aten refuses even an empty `out` among its inputs.
    const auto overlaps = [&](const Tensor* t) {
      return t->is_same(out) || !is_plainly_apart(out, *t);
    };
    if (may_overlap_itself(out) || std::any_of(inputs.begin(), inputs.end(), overlaps)) {
      return Decline::kOverlap;
    }
  }

  const at::MemoryFormat format = joined_format(inputs);
  const auto is_empty = [](const Tensor* t) { return t->numel() == 0; };
  inputs.erase(std::remove_if(inputs.begin(), inputs.end(), is_empty), inputs.end());
  const int64_t layouts = count_layouts(inputs);
  const int64_t bytes = c10::multiply_integers(*shape) * width_of(model);
  if (bytes > 0 && !hides_its_launches(inputs, layouts, bytes)) return Decline::kSlower;

  Launch launch(model.device());
  const Tensor result = out.defined() ? out : launch.empty(*shape, dtype, format);
  if (bytes > 0) launch_cat(launch, result, inputs, dim, layouts);
  return result;
}

}  // namespace tchk
