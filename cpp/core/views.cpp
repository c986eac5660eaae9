#include "cpp/core/views.h"

#include <ATen/EmptyTensor.h>
#include <ATen/TensorIterator.h>
#include <ATen/ops/empty.h>
#include <c10/core/GradMode.h>
#include <c10/util/accumulate.h>

#include "cpp/core/elements.h"
#include "cuda/core/overlap.h"

namespace tchk {
namespace {

kernels::Region region_of(const Tensor& t) {
  return {t.const_data_ptr(), layout_of(t), width_of(t)};
}

// Addresses decide, not storages: two storages can be made over the same memory.
bool search_overlap(const Tensor& a, const Tensor& b, int effort) {
  return a.device() == b.device() && kernels::may_overlap(region_of(a), region_of(b), effort);
}

at::ScalarType bits_dtype(int width) {
  constexpr at::ScalarType kByLog2Width[] = {at::kByte, at::kShort, at::kInt, at::kLong,
                                             at::kComplexDouble};
  return kByLog2Width[kernels::ceil_log2(width)];
}

}  // namespace

std::vector<Span> sorted_spans(TensorPtrs tensors) {
  std::vector<Span> spans;
  for (const Tensor* t : tensors) {
    const uintptr_t start = kernels::address_of(t->const_data_ptr());
    const size_t bytes = at::detail::computeStorageNbytes(t->sizes(), t->strides(), width_of(*t));
    spans.push_back({start, start + bytes, spans.size()});
  }
  std::sort(spans.begin(), spans.end(),
            [](const Span& a, const Span& b) { return a.start < b.start; });
  return spans;
}

bool may_overlap(const Tensor& a, const Tensor& b) {
  return search_overlap(a, b, kernels::BoundedSum::kThorough);
}

bool is_plainly_apart(const Tensor& a, const Tensor& b) {
  return !search_overlap(a, b, kernels::BoundedSum::kBrief);
}

bool may_overlap_itself(const Tensor& t) {
  return !t.is_non_overlapping_and_dense() && kernels::may_overlap_itself(layout_of(t));
}

bool is_apart_or_same(const Tensor& target, const Tensor& input) {
  const bool same = target.const_data_ptr() == input.const_data_ptr() &&
                    target.element_size() == input.element_size() &&
                    target.sizes() == input.sizes() && target.strides() == input.strides();
  return same || is_plainly_apart(target, input);
}

bool is_apart_at_any_size(const Tensor& out, const Tensor& input) {
  return !out.is_alias_of(input) && !may_overlap(out, input);
}

void lay_out_output(Tensor& out, at::ScalarType dtype, TensorPtrs inputs) {
  at::TensorIteratorConfig config;
  config.check_all_same_dtype(false)
      .check_all_same_device(false)
      .declare_static_dtype_and_device(dtype, inputs.front()->device())
      .add_output(out);
  for (const Tensor* input : inputs) config.add_owned_const_input(input ? *input : at::empty({}));
  out = Tensor(config.build().output());
}

bool are_dense_alike(const Tensor& a, const Tensor& b) {
  const auto layout = layout_of(a.sizes(), {&a, &b}).ordered_by(0);
  return layout.is_consecutive(0) && layout.is_consecutive(1);
}

Tensor unexpanded(const Tensor& t) {
  Tensor cut = t;
  for (int64_t d = 0; d < t.dim(); ++d) {
    if (t.stride(d) == 0 && t.size(d) > 1) cut = cut.narrow(d, 0, 1);
  }
  return cut;
}

Tensor view_of(c10::Storage storage, at::ScalarType dtype, at::IntArrayRef sizes,
               at::IntArrayRef strides, int64_t offset) {
  // Built directly: the dispatcher would take as long as a small copy does.
  const auto key = storage.device().is_cuda() ? c10::DispatchKey::CUDA : c10::DispatchKey::CPU;
  Tensor view = at::detail::make_tensor<c10::TensorImpl>(std::move(storage), key,
                                                         c10::scalarTypeToTypeMeta(dtype));
  view.unsafeGetTensorImpl()->set_sizes_and_strides(sizes, strides, offset);
  return view;
}

Tensor stored_bits(const Tensor& t) {
  return view_of(t.storage(), bits_dtype(width_of(t)), t.sizes(), t.strides(), t.storage_offset());
}

Tensor bits_to_store(const Tensor& dst, const Tensor& src) {
  if (have_same_signs(dst, src)) return stored_bits(src);
  const c10::AutoGradMode no_grad(false);
  Tensor signed_as_dst = dst.is_conj() ? src.conj() : src;
  if (dst.is_neg()) signed_as_dst = signed_as_dst._neg_view();
  return stored_bits(signed_as_dst.resolve_conj().resolve_neg());
}

void for_each_slab(std::vector<Tensor> tensors, int64_t first_dim, int64_t max_elements,
                   const std::function<void(const std::vector<Tensor>&)>& visit) {
  const Tensor& leader = tensors.front();
  if (c10::multiply_integers(leader.sizes().slice(first_dim)) <= max_elements) {
    return visit(tensors);
  }
  int64_t cut = -1;
  for (int64_t d = first_dim; d < leader.dim(); ++d) {
    if (leader.size(d) > 1 && (cut < 0 || leader.stride(d) > leader.stride(cut))) cut = d;
  }
  const int64_t length = leader.size(cut), front = length / 2;
  std::vector<Tensor> fronts;
  for (Tensor& t : tensors) {
    fronts.push_back(t.narrow(cut, 0, front));
    t = t.narrow(cut, front, length - front);
  }
  for_each_slab(std::move(fronts), first_dim, max_elements, visit);
  for_each_slab(std::move(tensors), first_dim, max_elements, visit);
}

}  // namespace tchk
