// Drives the compaction kernels for one tensor of flags.
#pragma once

#include "cpp/launch.h"
#include "cuda/compact.h"

namespace tchk {

// `t` broadcast to `shape`, for a kernel to read in logical order. If its rank is beyond the
// kernels, `copy` receives a contiguous copy, and must outlive the launch calls.
kernels::Sequence sequence_of(Launch& launch, const Tensor& t, at::IntArrayRef shape, Tensor& copy);

// Shrinks a tensor that was allocated for the worst case, without making it a view.
void shrink_to(const Tensor& t, at::IntArrayRef sizes, at::IntArrayRef strides);

// A count that a kernel sends to the host. Polling it is quicker than waiting for the stream, and
// lets the kernel run on.
class HostCount {
 public:
  explicit HostCount(Launch& launch);
  int64_t* device_address() const { return mapped_; }
  int64_t await() const;

 private:
  kernels::Stream stream_;
  Tensor word_;
  int64_t* mapped_;
};

class Compactor {
 public:
  enum class Form {
    // One launch if the input is small enough, and otherwise tiles.
    kMayBeSingleLaunch,
    kTiles,
    // Tiles in which any position can be looked up.
    kTilesWithEveryBit,
  };

  // A single launch for up to `rows` rows of `row_bytes` has to allocate for them all before the
  // count is known, which only a small output is worth.
  static Form form_for(int64_t rows, int64_t row_bytes);

  // Starts counting the non-zero elements of `flags`, broadcast to `shape`, into `total`, which
  // may be null. In a single launch, counting is left to the first emit call instead.
  Compactor(Launch& launch, const Tensor& flags, at::IntArrayRef shape, Form form, int64_t* total);

  bool is_single_launch() const { return compaction_.scratch == nullptr; }
  const kernels::Compaction& compaction() const { return compaction_; }

 private:
  Tensor flags_copy_;
  kernels::Compaction compaction_;
};

// The number of non-zero elements, as a 0-dim tensor.
Tensor count_on_device(Launch& launch, const Tensor& flags);

}  // namespace tchk
