// Counts of a mask's true elements, and the tests that follow from them.
#pragma once

#include <c10/util/OptionalArrayRef.h>

#include "cpp/core/outcome.h"

namespace tchk {

// These two take only a bool tensor.
Outcome<Tensor> try_sum(const Tensor& t, at::OptionalIntArrayRef dims, bool keeps_dims,
                        std::optional<at::ScalarType> dtype);
Outcome<Tensor> try_cumsum(const Tensor& t, int64_t dim, std::optional<at::ScalarType> dtype);

// `count_nonzero` over some dimensions.
Outcome<Tensor> try_count_along(const Tensor& t, at::IntArrayRef dims);

enum class Test { kAny, kAll };

Outcome<Tensor> try_test(Test test, const Tensor& t, at::OptionalIntArrayRef dims, bool keeps_dims);

// The three forms of `any` or `all`, with aten's arguments.
template <Test Which>
struct TestForms {
  static Outcome<Tensor> try_whole(const Tensor& t) { return try_dims(t, std::nullopt, false); }
  static Outcome<Tensor> try_dim(const Tensor& t, int64_t dim, bool keeps_dim) {
    return try_dims(t, at::IntArrayRef(dim), keeps_dim);
  }
  static Outcome<Tensor> try_dims(const Tensor& t, at::OptionalIntArrayRef dims, bool keeps_dims) {
    return try_test(Which, t, dims, keeps_dims);
  }
};

}  // namespace tchk
