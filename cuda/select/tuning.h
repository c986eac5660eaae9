// The select family's numbers that were chosen by timing: see cuda/core/tuning.h.
#pragma once

#include "cuda/core/tuning.h"

namespace tchk::tuning {

constexpr int kSelectThreads = 128;  // H200
// Loads that a thread keeps in flight for each operand.
constexpr int kSelectBatch = 4;  // H200
// With at most one element selected in this many vectors, single stores beat reading and blending.
constexpr int kSparseVectors = 10;  // H200
// The same for a kernel that takes an element a thread, as elements selected in a warp.
constexpr int kMaxSingleStores = 2;  // H200
// An in-place select may read little but its mask, so on long runs a thread fetches up to 64 bytes
// of that at once.
constexpr int long_run_vectors(int width) { return kSelectBatch * std::min(width, 4); }  // H200
// Such fewer, busier threads pay only while there are still this many.
inline int64_t min_long_run_threads(const Gpu& gpu) { return 4 * full_occupancy(gpu); }  // H200

// Shorter runs are left to a kernel that takes an element at a time.
struct MinRunBytes {
  int aligned_bytes;
  // For runs that do not start and end on a vector boundary.
  int ragged_bytes;
};
// Wide elements coalesce well one at a time, and better than a few vectors of a short run do.
constexpr MinRunBytes min_select_run(int width) {
  if (width >= 8) return {4 * kGpuLineBytes, 4 * kGpuLineBytes};  // Hopper
  return {2 * kVectorBytes, 4 * kVectorBytes};                    // H200
}

// For a mask that repeats over planes. A run has to fill a warp, and a plane a block.
constexpr int kPlanesPerThread = 8;                                   // H100
constexpr int kMinPlanes = 4;                                         // H100
constexpr int kMinPlaneRunBytes = kernels::kWarpSize * kVectorBytes;  // H100
constexpr int kMinPlaneBytes = 4 * kMinPlaneRunBytes;                 // H100

// A mask that picks rows is turned into a list of them from these sizes on. Every row that is not
// aligned has two partial lines, which are slow to write to the host.
constexpr int64_t kMinBytesToListRows = 32 << 20;          // Hopper
constexpr int64_t kMinListedRunBytes = 2 * kGpuLineBytes;  // Hopper
constexpr int64_t kLongHostRunBytes = 16 << 10;            // Hopper

constexpr int kHostRunThreads = 256;  // Hopper
// With at most this many elements selected in a warp, single stores beat reading and blending.
constexpr int kMaxSingleHostStores = 3;  // Hopper

// Shared memory that a block asks for and does not use, so that only four blocks on a
// multiprocessor write the host at once. Their addresses then stay closer together, which is worth
// a tenth on sparse masks.
inline int host_ballast_bytes(const Gpu& gpu) {
  constexpr int kBlocks = 4;  // H200
  constexpr int kMaxWithoutOptIn = 48 << 10;
  return std::clamp(gpu.shared_bytes / kBlocks - gpu.reserved_shared_bytes, 0, kMaxWithoutOptIn);
}

}  // namespace tchk::tuning
