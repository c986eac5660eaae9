// Dtypes and scalars as the bits that kernels work on.
#pragma once

#include <optional>

#include "cpp/runtime/tensor.h"
#include "cuda/core/launch.h"

namespace tchk {

// Bool, the integers, and the real and complex floats. Not the quantized or packed dtypes.
bool is_bool_or_numeric(at::ScalarType dtype);
// Many of aten's ops lack these.
bool is_float8(at::ScalarType dtype);
// Bool or numeric, and not float8.
inline bool is_ordinary(at::ScalarType dtype) {
  return is_bool_or_numeric(dtype) && !is_float8(dtype);
}
// Float8 and complex32, which more of aten's ops lack.
inline bool is_rare(at::ScalarType dtype) { return is_float8(dtype) || dtype == at::kComplexHalf; }
// The dtypes that our kernels compute in.
inline bool is_computed(at::ScalarType dtype) {
  return dtype == at::kFloat || dtype == at::kHalf || dtype == at::kBFloat16;
}

inline bool holds_indices(const Tensor& t) {
  return t.scalar_type() == at::kLong || t.scalar_type() == at::kInt;
}

inline int width_of(const Tensor& t) { return static_cast<int>(t.element_size()); }
// Only a tensor made over foreign memory can fail this.
inline bool is_aligned(const Tensor& t) {
  return kernels::address_of(t.const_data_ptr()) % t.element_size() == 0;
}

kernels::Pattern repeated_element(const void* element, int width);

// `value` converted as aten converts it, or nothing if it is out of range or `dtype` is not bool or
// numeric.
std::optional<kernels::Pattern> pattern_of(const at::Scalar& value, at::ScalarType dtype);

// The bits of which any one makes an element non-zero.
kernels::Pattern significant_bits(at::ScalarType dtype);

inline bool have_same_signs(const Tensor& a, const Tensor& b) {
  return a.is_conj() == b.is_conj() && a.is_neg() == b.is_neg();
}

// Gives a new tensor the lazy signs of `model`, so that a copy between them changes no bit.
inline Tensor with_signs_of(const Tensor& model, Tensor t) {
  t._set_conj(model.is_conj());
  t._set_neg(model.is_neg());
  return t;
}

// The bits to flip so that what `src` stores reads the same through `dst`, which may differ in
// its lazy conjugation or negation. Nothing if no flip does that, as for negated integers.
std::optional<kernels::Pattern> sign_flip(const Tensor& dst, const Tensor& src);

}  // namespace tchk
