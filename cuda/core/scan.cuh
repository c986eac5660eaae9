// Turns counts into starting positions.
#pragma once

#include "cuda/core/launch.h"

namespace tchk::kernels {

constexpr int kScanThreads = 1024;
constexpr int kScanStretch = 4096;

// Replaces `counts[i]` by the sum of those before it, for i up to and including `length`.
// `total`, which may be null or in pinned host memory, also receives the last of these.
// There is at least one count, and any `kScanStretch` consecutive ones add up to under
// 2^31.
Status exclusive_scan(int64_t* counts, int64_t length, int64_t* total, Stream stream);

}  // namespace tchk::kernels
