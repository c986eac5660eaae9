// The compact family's numbers that were chosen by timing: see cuda/core/tuning.h.
#pragma once

#include "cuda/core/tuning.h"

namespace tchk::tuning {

constexpr int kTileWarps = 8;              // H200
constexpr int kMaxWarpStrips = 8;          // H200
constexpr int kMaxSingleLaunchWarps = 16;  // H200
// Long tiles spread a block's latency over more work, but pay only while this many threads remain.
inline int64_t min_tile_threads(const Gpu& gpu) { return 2 * full_occupancy(gpu); }  // H200
// With no scan to follow, short tiles cost nothing, and the last ones end sooner.
constexpr int kCountOnlyWarpStrips = 2;  // H100
// A tile is kept as a list if it selects under one element in this many.
constexpr int kListedTileSparsity = 64;   // H100
constexpr int kPaddingRowsPerThread = 8;  // H200

// Blocks that a multiprocessor should hold. More leave each thread fewer registers.
constexpr int pack_blocks(bool consecutive_bytes) { return consecutive_bytes ? 8 : 4; }  // H100
constexpr int kNonzeroBlocks = 5;                                                        // H200
constexpr int masked_select_blocks(bool consecutive) { return consecutive ? 5 : 4; }     // H200
constexpr int masked_scatter_blocks(bool consecutive) { return consecutive ? 4 : 3; }    // H200
// Loads that a sink of values keeps in flight for each lane.
constexpr int sink_loads(int width, bool consecutive) {
  return (width <= 4 ? 4 : 2) * (consecutive ? 2 : 1);  // H200
}
// With a selected element in every this many bytes, most of a target's sectors are partly written.
constexpr int kScatterBlendBytes = 2 * kGpuLineBytes;  // H200
// Address order visits every element, which pays if at least one in this many is selected.
constexpr int kScatterByAddressSparsity = 16;  // Hopper
// One block would take too long to write more.
constexpr int64_t kMaxSingleLaunchOutputBytes = 256 << 10;  // H200

// Counts along dimensions. A total of up to this many flags is left to one thread.
constexpr int kMaxFewFlags = 16;     // H100
constexpr int kFewTotalsAtOnce = 4;  // H100
constexpr int kTallyThreads = 256;   // H100
// Loads that a thread keeps in flight: vectors along a run, or words across columns.
constexpr int kTallyVectorsAtOnce = 4;                                                // H100
constexpr int kTallyWordsAtOnce = 4;                                                  // H100
constexpr int tally_blocks(bool are_loads_whole) { return are_loads_whole ? 6 : 4; }  // H100
// Up to this many rounds of loads take less time than clearing a result for several blocks to
// share.
constexpr int kMaxUnsplitRounds = 4;  // H100
// Blocks across columns each end in many stores to the same few lines, so one wave of them is best.
inline int64_t max_split_blocks(const Gpu& gpu, bool is_across, bool are_loads_whole) {
  return is_across ? gpu.multiprocessors * tally_blocks(are_loads_whole)
                   : 4 * full_occupancy(gpu) / kTallyThreads;  // H100
}

// Running counts.
constexpr int kRunningThreads = 256;    // H100
constexpr int kRunningFlagsAtOnce = 4;  // H100
// Longer rows are cut into segments if they are too few to fill the GPU. That takes three launches.
constexpr int kMaxUncutRounds = 12;  // H100
// The segments that a block ranks in the time of one such round.
constexpr int kSegmentsRankedInRound = 160;                                           // H100
inline int64_t min_uncut_threads(const Gpu& gpu) { return full_occupancy(gpu) / 4; }  // H100

}  // namespace tchk::tuning
