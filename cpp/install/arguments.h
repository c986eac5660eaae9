// Finds the tensors among the arguments of any aten op.
#pragma once

#include <ATen/core/IListRef.h>
#include <ATen/core/List.h>
#include <c10/util/OptionalArrayRef.h>

#include "cpp/runtime/tensor.h"

namespace tchk::install {

using OptionalTensors = c10::List<std::optional<Tensor>>;

// The types of argument that hold no tensor. Any type that is neither one of these nor handled by
// Operands and Shadow is a compile error, so that no tensor can be missed.
template <class T>
constexpr bool kHoldsNoTensor =
    std::is_arithmetic_v<T> || std::is_enum_v<T> || std::is_same_v<T, at::Scalar> ||
    std::is_same_v<T, c10::SymInt> || std::is_same_v<T, at::Device>;
template <class T>
constexpr bool kHoldsNoTensor<std::optional<T>> = kHoldsNoTensor<T>;
template <class T>
constexpr bool kHoldsNoTensor<c10::ArrayRef<T>> = kHoldsNoTensor<T>;
template <class T>
constexpr bool kHoldsNoTensor<c10::OptionalArrayRef<T>> = kHoldsNoTensor<T>;
template <class T>
using IfNoTensor = std::enable_if_t<kHoldsNoTensor<T>>;

// The pointers are valid while the arguments are.
class Operands {
 public:
  template <class... Args>
  explicit Operands(Args&... args) {
    (add(args), ...);
  }

  TensorPtrs all() const { return all_; }
  // The tensor that the op writes, or null if it returns a new one.
  Tensor* target() const { return target_; }

 private:
  void add(Tensor& t) {
    TORCH_INTERNAL_ASSERT(target_ == nullptr, "an override writes at most one tensor");
    all_.push_back(target_ = &t);
  }
  void add(const Tensor& t) { all_.push_back(&t); }
  void add(const OptionalTensors& list) {
    for (const auto& element : list) {
      const c10::IValue& value = element.get();
      if (value.isTensor() && value.toTensor().defined()) add(value.toTensor());
    }
  }
  void add(const at::ITensorListRef& list) {
    for (const Tensor& t : list) add(t);
  }
  template <class Other, class = IfNoTensor<Other>>
  void add(const Other&) {}

  c10::SmallVector<const Tensor*, 4> all_;
  Tensor* target_ = nullptr;
};

}  // namespace tchk::install
