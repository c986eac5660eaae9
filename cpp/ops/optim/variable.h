// A tensor that an optimizer trains, and what the optimizer remembers of it.
#pragma once

#include "cpp/runtime/tensor.h"
#include "cuda/optim/optim.h"

namespace tchk::optim {

using kernels::Algorithm;
using kernels::Clip;
using kernels::ClipKind;
using kernels::Rule;

// As `kernels::Variable` describes its parts. It is empty until a step needs it, and all zeros
// mean the same.
struct State {
  Tensor steps;
  c10::SmallVector<Tensor, kernels::kMaxBuffers> buffers;
};

struct Variable {
  std::string name;
  std::string gradient_name;
  Tensor weight;
  // Of the table of settings.
  int64_t row;
  // A weight that is registered twice has one state.
  std::shared_ptr<State> state;

  const Tensor& gradient() const { return weight.grad(); }
};

using Variables = c10::ArrayRef<const Variable*>;

// Throws unless the variable's gradient can be applied to it, and clipped in place if `is_clipped`.
void check_variable(const Variable& variable, bool is_clipped);

// The dtype of the buffers and of the arithmetic: f32, unless the weight needs more.
at::ScalarType working_dtype(const Tensor& weight);
// Whether two tensors of one shape have their elements in the same places.
bool have_same_strides(const Tensor& a, const Tensor& b);
// A complex tensor as pairs of real numbers, or else `t` itself.
Tensor as_real(const Tensor& t);

// Gives the variable a state with this many buffers, or has it follow the weight to another device,
// dtype or layout.
void fit_state(const Variable& variable, size_t buffers);

}  // namespace tchk::optim
