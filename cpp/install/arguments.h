// Finds the tensors among the arguments of any aten op.
#pragma once

#include <ATen/core/List.h>

#include "cpp/runtime/tensor.h"

namespace tchk::install {

using OptionalTensors = c10::List<std::optional<Tensor>>;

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
  void add(Tensor& t) { all_.push_back(target_ = &t); }
  void add(const Tensor& t) { all_.push_back(&t); }
  void add(const OptionalTensors& list) {
    for (const auto& element : list) {
      const c10::IValue& value = element.get();
      if (value.isTensor() && value.toTensor().defined()) add(value.toTensor());
    }
  }
  // Any other type is a compile error, so that a new kind of tensor argument cannot be missed.
  void add(const at::Scalar&) {}
  void add(const c10::SymInt&) {}
  void add(at::IntArrayRef) {}
  void add(int64_t) {}
  void add(bool) {}

  c10::SmallVector<const Tensor*, 4> all_;
  Tensor* target_ = nullptr;
};

}  // namespace tchk::install
