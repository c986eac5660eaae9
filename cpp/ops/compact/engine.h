// Drives the compaction kernels for one tensor of flags.
#pragma once

#include "cpp/core/launch.h"
#include "cuda/compact/compact.h"

namespace tchk {

// `t` broadcast to `shape`, for a kernel to read in logical order. If it has too many dimensions
// for the kernels, `copy` receives a contiguous copy, and must outlive the launch calls.
kernels::Sequence sequence_of(Launch& launch, const Tensor& t, at::IntArrayRef shape, Tensor& copy);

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
    // The same, but the count comes first, for an output that is sized by it.
    kCountedAhead,
    kTiles,
    // Tiles that take no GPU memory.
    kTilesInHostMemory,
    // Tiles in which any position can be looked up.
    kTilesWithEveryBit,
  };

  // `small_form`, or tiles if one block would take long to write `rows` rows of `row_bytes`.
  static Form form_for(int64_t rows, int64_t row_bytes, Form small_form);

  // Starts counting the non-zero elements of `flags`, broadcast to `shape`, into `total`, which
  // may be null. In a single launch, counting is left to the first emit call instead.
  Compactor(Launch& launch, const Tensor& flags, at::IntArrayRef shape, Form form, int64_t* total);

  const kernels::Compaction& compaction() const { return compaction_; }

 private:
  Tensor flags_copy_;
  Tensor host_scratch_;
  kernels::Compaction compaction_;
};

// The number of non-zero elements, as a 0-dim tensor.
Tensor count_on_device(Launch& launch, const Tensor& flags);

}  // namespace tchk
