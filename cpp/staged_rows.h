// Row copies that the CPU directs, because a kernel cannot reach a tensor or should not.
#pragma once

#include "cpp/host_rows.h"

namespace tchk {

constexpr int64_t kRowStagingBytes = 16 << 20;

// Uninitialised pinned memory for `rows` rows of `t`.
Tensor staging_for(const Tensor& t, int64_t rows);

// Whether a kernel takes part: it moves the GPU's rows, and the CPU the host's.
bool can_stage_rows(const Tensor& dst, const Tensor& src);

// The tensors are stored bits, on any devices. Waits if one is on a GPU.
void copy_host_pairs(const Tensor& dst, const Tensor& src, const HostPairs& pairs);

}  // namespace tchk
