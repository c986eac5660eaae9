// Moves rows whose numbers the CPU has checked, a batch at a time through pinned staging.
#pragma once

#include "cpp/core/outcome.h"
#include "cpp/ops/transfer/host_rows.h"

namespace tchk {

// Uninitialised pinned memory for `rows` rows of `t`.
Tensor staging_for(const Tensor& t, int64_t rows);

// Whether a kernel takes part: it moves the GPU's rows, and the CPU the host's.
Outcome<> covers_staging(const Tensor& dst, const Tensor& src);

// The tensors are stored bits, on any devices. Waits if one is on a GPU.
void copy_host_pairs(const Tensor& dst, const Tensor& src, const HostPairs& pairs);

}  // namespace tchk
