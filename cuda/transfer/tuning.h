// The transfer family's numbers that were chosen by timing: see cuda/core/tuning.h.
#pragma once

#include "cuda/core/tuning.h"

namespace tchk::tuning {

constexpr int kArrayThreads = 256;  // H200
// Enough to fill PCIe.
constexpr int kMaxBlocksPerArray = 32;  // H200
// The copy engine is the quickest way for one array, and leaves the multiprocessors free. But it
// takes a call for each, so several smaller than this share a launch.
constexpr int64_t kCopyEngineBytes = 128 << 10;  // H200

// The copy engines reach 83% of PCIe's speed with copies of the first length, and 98% with the
// second.
constexpr int64_t kMinDmaBytes = 128 << 10;      // H200
constexpr int64_t kFullSpeedDmaBytes = 1 << 20;  // H200
// Other streams' downloads wait for this much. Each burst leaves PCIe idle for about 10 us.
constexpr int64_t kDmaBurstBytes = 16 << 20;  // H200
// PCIe idles while the kernel that packs this waits for room among other kernels.
constexpr int64_t kMaxGpuStagingBytes = 64 << 20;  // H200
// Shorter rows cross PCIe sooner than the CPU can look at their numbers, or sort those.
constexpr int64_t kMinPlannedRowBytes = 256;      // H200
constexpr int64_t kMinSortedRowBytes = 16 << 10;  // H200

constexpr int kPairThreads = 256;  // H200
// Scattered accesses to host memory are limited by address translation, not by PCIe. From this
// many on, pairs are sorted into buckets of nearby host rows.
constexpr int64_t kMinPairsToOrder = 2048;  // H200
constexpr int kMaxBucketBits = 13;          // H200
// Changes that a block lists, then sends, at a time.
constexpr int kChangeWindow = 2048;  // H200

// ---- on the host, as measured on the CPUs beside those cards ----

// Rows that the CPU copies in one pass, and the least of each row that is worth a thread.
constexpr int64_t kHostRowBatch = 256;        // Hopper
constexpr int64_t kLongHostPartBytes = 4096;  // Hopper
// Up to this many elements, requests across PCIe cost less than a launch that uploads them.
constexpr int64_t kMaxElementsNotUploaded = 1 << 10;  // Hopper
// Up to this size, the CPU checks its own indices sooner than a kernel can be launched to.
constexpr int64_t kMaxBytesCheckedOnHost = 64 << 10;  // Hopper
// Moving a run costs the CPU about as much as copying this many more bytes.
constexpr int64_t kRunOverheadBytes = 32;  // Hopper
// Less than this takes no longer to stage than its mask takes to count.
constexpr int64_t kMinBytesToCount = 512 << 10;  // Hopper

// A source on the CPU of which few rows move is snapshotted only up to this size.
constexpr size_t kMaxIdleSnapshotBytes = 32 << 20;

}  // namespace tchk::tuning
