// The elements that an integer index picks from a tensor, and copies to and from them.
#pragma once

#include <ATen/core/List.h>

#include "cpp/core/launch.h"
#include "cuda/index/indexed_copy.h"

namespace tchk {

using Indices = c10::List<std::optional<Tensor>>;

// The dimension that is indexed, if `indices` has one tensor, and that holds integers.
std::optional<int64_t> sole_integer_index(const Indices& indices);

// A tensor, an index, and the shape of what that picks. The tensor has to outlive it. Making one
// declines what the kernels do not take, and what each of aten's ops refuses.
class Picks {
 public:
  // Each index picks a slice of `t`, so the index's dimensions take the place of the indexed one.
  // `indices` have a `sole_integer_index`.
  static Outcome<Picks> of_indices(const Tensor& t, const Indices& indices);
  // The same for the ops that take a list, and so keep the dimension even for a single number.
  static Outcome<Picks> of_listed_slices(const Tensor& t, int64_t dim, const Tensor& index);
  // Each index picks the element at its own coordinates in the other dimensions.
  static Outcome<Picks> of_elements(const Tensor& t, int64_t dim, const Tensor& index);

  at::IntArrayRef shape() const { return shape_; }
  // Those that `t[index]` has in aten.
  at::DimVector strides_of_indexed() const;

  // Copies the picked elements to `out`. If that is undefined, to a new tensor with `strides`.
  Outcome<Tensor> try_read(kernels::IndexOp op, Tensor out, at::IntArrayRef strides) const;
  // `source` has the dimensions of `shape()`, or the last of them. Each is at least as long, or is
  // of length 1 and repeats.
  Outcome<Tensor> try_write(kernels::IndexOp op, const Tensor& source) const;
  Outcome<Tensor> try_fill(kernels::IndexOp op, const kernels::Pattern& value) const;

 private:
  static Outcome<Picks> of_slices(const Tensor& t, int64_t dim, const Tensor& index,
                                  at::IntArrayRef index_shape);
  Outcome<> take(const Tensor& t, int64_t dim, const Tensor& index);
  Outcome<> covers_write() const;
  // `other` is the tensor that is not indexed, or null for a fill.
  void run(Launch& launch, kernels::IndexedCopy& copy, int indexed, const Tensor* other) const;

  const Tensor* t_ = nullptr;
  Tensor index_;
  int64_t dim_ = 0;
  at::DimVector shape_;
  // Over `shape_`. Those of `t` are 0 where the index gives the coordinate.
  at::DimVector strides_, index_strides_;
};

}  // namespace tchk
