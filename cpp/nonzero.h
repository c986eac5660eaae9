// See fill.h for what try_* means. Each allocates `out` if it is undefined.
#pragma once

#include "cpp/bridge.h"

namespace tchk {

bool try_nonzero(const Tensor& t, Tensor& out);
bool try_nonzero_static(const Tensor& t, int64_t size, int64_t padding, Tensor& out);
bool try_count_nonzero(const Tensor& t, Tensor& out);

// The flat positions of the true elements of `mask`, which is on a GPU with kernels. Waits.
Tensor true_positions(const Tensor& mask);
// The same in pinned memory, or undefined if there are over `most`. Takes no GPU memory. `mask` is
// reachable from `device`, and of rank up to kMaxWholeRank.
Tensor few_true_positions_on_host(const Tensor& mask, int64_t most, c10::Device device);

}  // namespace tchk
