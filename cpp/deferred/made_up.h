// The inputs on which kernels are checked. They leave libtorch's generators as they are.
#pragma once

#include <map>
#include <random>

#include "cpp/runtime/tensor.h"

namespace tchk::deferred {

// One NaN hides all else in a long chain, so each kind of value has a trial of its own.
enum class Values {
  kOrdinary,
  kHard,
  kAnyBits,
  // Small numbers, and among them a large one whose sign alternates. In half of all rows those
  // cancel, and what is left shows the order of the sum even in 16 bits.
  kCancelling,
};

// What a made-up buffer holds.
struct Contents {
  at::ScalarType dtype;
  // For indices, what they are under.
  std::optional<int64_t> limit;
};

class MadeUpValues {
 public:
  // Each call gives other values.
  void fill(const c10::Storage& storage, Contents contents, Values values);

 private:
  Tensor next(Contents contents, Values values, int64_t count, c10::Device device);

  std::mt19937_64 random_;
  // A buffer repeats after this many elements, and each next one after two more. So no wrong stride
  // can hide, and the inputs never meet in the same way twice.
  int64_t period_ = 65537;
  // Drawing takes longer than a small trial, so all take their values from these.
  std::map<std::pair<at::ScalarType, Values>, Tensor> pools_;
};

// Both have one dimension, and `all` is at least as long.
void fill_by_repeating(const Tensor& all, const Tensor& first);

// All of a storage, in one dimension.
Tensor elements_of(const c10::Storage& storage, at::ScalarType dtype);

}  // namespace tchk::deferred
