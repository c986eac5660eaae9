// The geometry of tensors: their layouts, their overlaps, and ways to cut and reinterpret them.
#pragma once

#include <functional>

#include "cpp/runtime/tensor.h"
#include "cuda/core/layout.h"

namespace tchk {

// The stride along `dim` of `t`, once it is broadcast to `ndim` dimensions.
inline int64_t broadcast_stride(const Tensor& t, int64_t dim, int64_t ndim) {
  const int64_t own = dim - (ndim - t.dim());
  return own >= 0 && t.sizes()[own] != 1 ? t.strides()[own] : 0;
}

// The operands broadcast to `shape`, in logical order. A null operand has stride 0. The first
// `skipped_dims` of `shape` are left out.
template <int N>
kernels::Layout<N> layout_of(at::IntArrayRef shape, const Tensor* const (&operands)[N],
                             int64_t skipped_dims = 0) {
  kernels::Layout<N> layout;
  const auto ndim = static_cast<int64_t>(shape.size());
  for (int64_t d = ndim - 1; d >= skipped_dims; --d) {
    typename kernels::Layout<N>::Offsets strides = {};
    for (int i = 0; i < N; ++i) {
      if (operands[i]) strides[i] = broadcast_stride(*operands[i], d, ndim);
    }
    layout.push(shape[d], strides);
  }
  return layout;
}

inline kernels::Layout<1> layout_of(const Tensor& t) { return layout_of(t.sizes(), {&t}); }

// Counts a negative `dim` from the end. False if it is out of range.
inline bool wrap_dim(int64_t& dim, int64_t ndim) {
  if (dim < 0) dim += ndim;
  return dim >= 0 && dim < ndim;
}

// aten passes such a tensor to a GPU kernel by value.
inline bool is_cpu_scalar(const Tensor& t) { return t.is_cpu() && t.dim() == 0; }

// The addresses from the first byte of a tensor in a list to one past its last.
struct Span {
  uintptr_t start;
  uintptr_t end;
  size_t position;
};

// In the order of their starts.
std::vector<Span> sorted_spans(TensorPtrs tensors);

bool may_overlap(const Tensor& a, const Tensor& b);
// False too for views that interleave in a way that takes long to work out.
bool is_plainly_apart(const Tensor& a, const Tensor& b);
bool may_overlap_itself(const Tensor& t);
// Whether each element of `target` can be computed from `input` in any order: they are plainly
// apart, or the very same elements.
bool is_apart_or_same(const Tensor& target, const Tensor& input);

// Whether `out` is apart from `input`, and stays so if it is resized.
bool is_apart_at_any_size(const Tensor& out, const Tensor& input);

// Allocates or resizes `out` with the shape and strides that an elementwise aten op gives its
// output for these inputs, and raises the same errors about their shapes. The first input sets the
// device, and any other may be null for a scalar.
void lay_out_output(Tensor& out, at::ScalarType dtype, TensorPtrs inputs);

// Whether copying `b`, broadcast, to `a` is copying one block of bytes.
bool are_dense_alike(const Tensor& a, const Tensor& b);

// `t` with each dimension that repeats its elements cut to length 1.
Tensor unexpanded(const Tensor& t);
// A tensor with no autograd history over part of `storage`, which must hold it.
Tensor view_of(c10::Storage storage, at::ScalarType dtype, at::IntArrayRef sizes,
               at::IntArrayRef strides, int64_t offset);
// The stored bits of `t` as a dtype that every aten copy op takes. It has no lazy conjugation or
// negation, no autograd history and a version counter of its own.
Tensor stored_bits(const Tensor& t);
// The bits that `dst` must store to read as `src`. A copy if their lazy signs differ.
Tensor bits_to_store(const Tensor& dst, const Tensor& src);

// Halves tensors of one shape along the dimensions from `first_dim` on, until those hold at most
// `max_elements`, and visits the parts. Cuts follow the first tensor's largest stride.
void for_each_slab(std::vector<Tensor> tensors, int64_t first_dim, int64_t max_elements,
                   const std::function<void(const std::vector<Tensor>&)>& visit);

}  // namespace tchk
