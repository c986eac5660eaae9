// What the two scatter kernels share.
#pragma once

#include "cuda/compact/compact.h"
#include "cuda/core/assert.cuh"

namespace tchk::kernels {

// How many elements a scatter's source can give.
class Supply {
 public:
  explicit Supply(const MaskedScatter& scatter)
      : numel_(scatter.source.layout.numel()),
        exact_(scatter.needs_exact_length),
        asserts_(scatter.assert_long_enough) {}

  __device__ __forceinline__ bool suits(int64_t selected) const {
    return exact_ ? selected == numel_ : selected <= numel_;
  }

  // Called by every thread of the grid.
  __device__ __forceinline__ void check([[maybe_unused]] int64_t selected) const {
    if (asserts_ && blockIdx.x == 0 && threadIdx.x == 0) {
      assert(selected <= numel_ && "masked_scatter_: the mask selects more than source holds");
    }
  }

 private:
  int64_t numel_;
  bool exact_;
  bool asserts_;
};

}  // namespace tchk::kernels
