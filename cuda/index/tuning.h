// The index family's numbers that were chosen by timing: see cuda/core/tuning.h.
#pragma once

#include "cuda/core/tuning.h"

namespace tchk::tuning {

constexpr int kIndexThreads = 256;  // H100
// Elements that a thread keeps in flight: from global memory, and from fetched rows.
constexpr int indexed_at_once(int width) { return width <= 4 ? 4 : 2; }  // H100
constexpr int kFetchedAtOnce = 4;                                        // H100
// From this size on, a kernel that first lists or fetches rows makes up for that.
constexpr int64_t kMinBytesToTileRows = 2 << 20;  // H100
// Runs that are not aligned are moved in vectors from this length on.
constexpr int kMinIndexedRaggedRunBytes = 2 * kGpuLineBytes;  // H100
// A gather within rows fetches them to shared memory, this much for a block or else one row.
constexpr int kFetchedTileBytes = 16 << 10;             // H100
constexpr int kMinFetchedRowBytes = 2 * kGpuLineBytes;  // H100
// That pays if it takes at least one of this many elements of a row, and at most this many times
// all of them.
constexpr int kFetchedRowSparsity = 4;  // H100
constexpr int kFetchedRowReuse = 8;     // H100

// ---- index: rows ----

constexpr int kRowTileThreads = 256;  // Hopper
constexpr int kMaxTileRows = 1024;    // Hopper
// Enough threads to fill the GPU, but not so many that starting the idle ones takes long.
inline int64_t min_row_threads(const Gpu& gpu) { return full_occupancy(gpu); }      // Hopper
inline int64_t max_row_threads(const Gpu& gpu) { return 4 * full_occupancy(gpu); }  // Hopper
constexpr int64_t kMinTileSlots = 1024;                                             // Hopper
constexpr int64_t kUsualTileSlots = 4096;                                           // Hopper
// Slots that a thread keeps in flight.
constexpr int kUnitSlotsAtOnce = 4;    // Hopper
constexpr int kVectorSlotsAtOnce = 2;  // Hopper
// The ends of a vectorized run take a store for each unit, and each of those crosses PCIe alone.
constexpr int min_vectorized_run_bytes(bool on_pcie) {
  return on_pcie ? 8 * kGpuLineBytes : 4 * kVectorBytes;  // Hopper
}
constexpr int kLineAlignedHostRunBytes = 2 * kGpuLineBytes;  // Hopper

constexpr int kPcieRowThreads = 1024;  // H200
constexpr int kPcieSlotsAtOnce = 2;    // H200
// The fewest blocks that fill PCIe with 16-byte accesses.
constexpr int kBlocksToReadHost = 8;   // H200
constexpr int kBlocksToWriteHost = 6;  // H200
// These spend time waiting for their writes to land.
constexpr int kBlocksToDrainWrites = 8;  // H200
// The fewest that keep the pace below.
constexpr int kBlocksToWriteHostInBackground = 4;  // H200
// A part of a line takes a host 2 to 4 ns, where a whole one takes 1.2. In longer runs that is
// lost.
constexpr int kMaxSplitRunBytes = 2048;  // H200
// Accesses that fill PCIe queue up inside the GPU, and slow every other kernel. So a copy in the
// background keeps to about 85% of the link, in bytes a nanosecond. Before Hopper that is PCIe 4.
inline int background_pcie_rate(const Gpu& gpu) { return gpu.major >= 9 ? 45 : 22; }  // H200

}  // namespace tchk::tuning
