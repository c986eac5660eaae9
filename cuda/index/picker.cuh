// Reads the indices of an indexed copy, and checks them.
#pragma once

#include <cstdio>

#include "cuda/core/assert.cuh"
#include "cuda/core/launch.cuh"
#include "cuda/index/indexed_copy.h"

namespace tchk::kernels {

// Out of line, so that a kernel pays nothing for it while its indices are valid.
static __device__ __noinline__ void report_index(IndexOp op, long long index, long long bound) {
  // A failed assert ends all work on the GPU, so this is never cleared.
  static int has_reported = 0;
  // Other threads must not fail before the first one has printed.
  if (atomicExch(&has_reported, 1)) return;
  static constexpr char kNames[][16] = {"index_select", "gather",     "index_copy_", "scatter_",
                                        "index",        "index_put_", "index_fill_"};
  printf("%s: index %lld is out of bounds for a dimension of size %lld\n",
         kNames[static_cast<int>(op)], index, bound);
  assert(!"index out of bounds");
}

class Picker {
 public:
  explicit Picker(const IndexedCopy& copy)
      : index_(copy.index),
        pick_strides_{copy.pick_strides[0], copy.pick_strides[1]},
        least_(copy.wraps() ? -copy.bound : 0),
        bound_(copy.bound),
        is_wide_(copy.index_width == sizeof(int64_t)),
        op_(copy.op) {}

  template <class Offset>
  __device__ __forceinline__ int64_t read(Offset offset) const {
    return is_wide_ ? static_cast<const int64_t*>(index_)[offset]
                    : static_cast<const int32_t*>(index_)[offset];
  }

  __device__ __forceinline__ bool is_valid(int64_t index) const {
    return index >= least_ && index < bound_;
  }
  __device__ __forceinline__ void reject(int64_t index) const { report_index(op_, index, bound_); }

  // These two mean nothing for an index that is not valid.
  __device__ __forceinline__ uint64_t coordinate(int64_t index) const {
    return index < 0 ? index + bound_ : index;
  }
  // What the index adds to an offset in the target or the source.
  __device__ __forceinline__ uint64_t offset(int operand, int64_t index) const {
    return coordinate(index) * pick_strides_[operand];
  }

 private:
  const void* index_;
  int64_t pick_strides_[2];
  int64_t least_;
  int64_t bound_;
  bool is_wide_;
  IndexOp op_;
};

}  // namespace tchk::kernels
