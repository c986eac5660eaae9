// The numbers chosen by timing that several families share. Each family has its own in a tuning.h.
// None changes a result, unless its comment says so.
//
// The comment after each names the card that it was measured on. "Hopper" is an H100 or an H200,
// which differ only in their memory. A number about filling the GPU is a function of the device's
// properties, scaled from that card. A rule has to prevent a loss of a quarter against aten, or
// gain a tenth on a layout that real programs have.
#pragma once

#include <algorithm>

#include "cuda/core/gpu.h"

namespace tchk::tuning {

using kernels::Gpu;
using kernels::kGpuLineBytes;
using kernels::kVectorBytes;

// The threads that a GPU runs at once, to the nearest power of two: 2^18 on an H100.
inline int64_t full_occupancy(const Gpu& gpu) {
  return int64_t{1} << kernels::ceil_log2(int64_t{gpu.multiprocessors} * gpu.resident_threads * 2 /
                                          3);
}

// From this length on, a run's vectors start at a GPU line. That leaves a few lanes idle, and saves
// a request for each access.
constexpr int kLineAlignedRunBytes = 8 * kGpuLineBytes;  // H200

// Smaller tensors are not visited in bands, because the cache holds them anyway.
constexpr int64_t kMinElementsToBand = 1 << 20;  // H100
// Nor are those that touch fewer sectors before they come back to the first.
constexpr int kMinSectorsToBand = 256;  // H100
constexpr int kBandElements = 32;       // H100
// Columns that fill no band take a second pass over their sectors, which a few bands do not repay.
constexpr int kMinBands = 4;  // H100

// The least memory that is worth a CPU thread.
constexpr int64_t kMinTaskBytes = 256 << 10;  // Hopper
// Each run of a host tensor crosses PCIe as a request of its own. The CPU gathers shorter ones
// faster.
constexpr int64_t kMinPcieRunBytes = kernels::kHostLineBytes;  // Hopper

}  // namespace tchk::tuning
