// A private copy of the memory that a call may write, so that the call can be tried more than once.
#pragma once

#include <map>

#include "cpp/install/arguments.h"

namespace tchk::install {

class Shadow {
 public:
  // Copies the target's part of its storage with its gaps and a margin on each side, where a stray
  // write would land. Operands in the same storage move with it, and so overlap it as before.
  explicit Shadow(const Operands& operands);
  // A second one with the same bytes. The original memory may have changed by now, because other
  // streams are free to write beside the target.
  Shadow clone() const;

  // An argument, moved into the copy if it lies in the target's storage.
  Tensor& operator()(Tensor& target) { return moved_.at(target.unsafeGetTensorImpl()); }
  const Tensor& operator()(const Tensor& t) const;
  OptionalTensors operator()(const OptionalTensors& list) const;
  std::vector<Tensor> operator()(const at::ITensorListRef& list) const;
  template <class Other, class = IfNoTensor<Other>>
  const Other& operator()(const Other& argument) const {
    return argument;
  }

  // All of the copy, as bytes. Undefined for an op that has no target.
  const Tensor& bytes() const { return bytes_; }

 private:
  Tensor bytes_;
  std::map<const c10::TensorImpl*, Tensor> moved_;
};

}  // namespace tchk::install
