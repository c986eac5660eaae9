// Several copies into one target, in as few launches as their plans fit.
//
// Usually each block copies a share of one part, as `copy` would. But where the target's rows are
// short, as in a stack on the last dimension, each part would write a little of every sector. A
// block then gathers all the parts of some rows in shared memory, and writes those rows whole:
//
//   parts   a0 a1 a2 a3 │ b0 b1 b2 b3        tile   a0 b0 a1 b1 │ a2 b2 a3 b3
#pragma once

#include "cuda/map/transpose.h"

namespace tchk::kernels {

// What one launch has room for. Neighbouring parts with the same layout share a plan.
constexpr int kPartsInLaunch = 64;
constexpr int kPlansInLaunch = 8;

struct Part {
  void* target;
  const void* source;
  // In the target's address order, and not empty. Equal neighbours point to the same one.
  const Layout<2>* layout;
};

struct Concatenation {
  const Part* parts;
  int count;
  int width;
  // If the target is dense, it is this many rows, in each of which the parts take turns. Else 0.
  int64_t rows;
};

TCHK_LAUNCHER(concatenate(const Concatenation& op, Stream stream));

// Finds one part's elements, and their places in a tile of whole rows.
class InterleavePlan {
 public:
  InterleavePlan(const Layout<2>& layout, int64_t rows)
      : source(layout.of_operand(1)), length_(layout.numel() / rows) {}

  // The part's elements in each row.
  TCHK_HOST_DEVICE uint32_t length() const { return length_.divisor(); }

  // How far the element that is `index` into the part's share of a tile lies past the first one.
  TCHK_HOST_DEVICE uint32_t place(uint32_t index, uint32_t row_length) const {
    const uint32_t column = length_.divide(index);
    return index * row_length + column;
  }

  InputPlan source;

 private:
  Divider<uint32_t> length_;
};

}  // namespace tchk::kernels
