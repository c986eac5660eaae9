// Every number that was chosen by timing. None changes a result, unless its comment says so.
//
// The comment after each names the card that it was measured on. "Hopper" is an H100 or an H200,
// which differ only in their memory. A number about filling the GPU is a function of the device's
// properties, scaled from that card.
#pragma once

#include <algorithm>

#include "cuda/core/launch.h"

namespace tchk::tuning {

using kernels::Gpu;
using kernels::kChunkBytes;
using kernels::kGpuLineBytes;

// The threads that a GPU runs at once, to the nearest power of two: 2^18 on an H100.
inline int64_t full_occupancy(const Gpu& gpu) {
  return int64_t{1} << kernels::ceil_log2(int64_t{gpu.multiprocessors} * gpu.resident_threads * 2 /
                                          3);
}

// Rows shorter than this are left to a kernel that takes an element at a time.
struct ShortestRow {
  int aligned_bytes;
  // For rows that do not start and end on a chunk boundary.
  int ragged_bytes;
};

// From this length on, a row's chunks start at a GPU line. That leaves a few lanes idle, and saves
// a request for each access.
constexpr int kLineAlignedRowBytes = 8 * kGpuLineBytes;  // H200

constexpr int kScanThreads = 1024;  // H200
constexpr int kScanStretch = 4096;  // H100

// Smaller tensors are not visited in bands, because the cache holds them anyway.
constexpr int64_t kFewestElementsToBand = 1 << 20;  // H100

// ---- select: fills ----

constexpr int kFillThreads = 256;        // H200
constexpr int kFillChunksPerThread = 4;  // H200
// With fewer, narrow elements make so many short blocks that starting them is the limit.
constexpr int fill_elements_per_thread(int width) { return width <= 2 ? 8 : 4; }  // Hopper
// A row's head and tail reach their sectors apart from its chunks, which costs short rows dearly.
constexpr ShortestRow kShortestFillRow = {2 * kChunkBytes, 2 * kGpuLineBytes};  // H200
// The cache has to read a partly written sector sooner or later, and sooner is up to a quarter
// faster. That pays only with few prefetches for each sector.
constexpr bool fill_prefetches(int width) { return width == 4 || width == 8; }  // H200

// ---- select: masks ----

constexpr int kSelectThreads = 128;  // H200
// Loads that a thread keeps in flight for each operand.
constexpr int kSelectBatch = 4;  // H200
// With at most one element selected in this many chunks, single stores beat reading and blending.
constexpr int kSparseChunks = 10;  // H200
// The same for a kernel that takes an element a thread, as elements selected in a warp.
constexpr int kMostSingleStores = 2;  // H200
// An in-place select may read little but its mask, so on long rows a thread fetches up to 64 bytes
// of that at once.
constexpr int long_row_chunks(int width) { return kSelectBatch * std::min(width, 4); }  // H200
// Such fewer, busier threads pay only while there are still this many.
inline int64_t fewest_long_row_threads(const Gpu& gpu) { return 4 * full_occupancy(gpu); }  // H200
// In a graph, up to this many elements finish soonest with few to a thread.
inline int64_t most_latency_bound_elements(const Gpu& gpu) {
  return 2 * full_occupancy(gpu);  // Hopper
}

// Wide elements coalesce well one at a time, and better than a few chunks of a short row do.
constexpr ShortestRow kShortestSelectRow = {2 * kChunkBytes, 4 * kChunkBytes};          // H200
constexpr ShortestRow kShortestWideSelectRow = {4 * kGpuLineBytes, 4 * kGpuLineBytes};  // Hopper
// Rows of two chunks leave a thread only four 4-byte elements, which is no more than it would take
// one at a time.
constexpr ShortestRow kShortestWordSelectRow = {3 * kChunkBytes, 4 * kChunkBytes};  // H100
// Going down columns takes several chunks from each row. With shorter rows, a block that takes
// elements in order covers enough of them to use whole sectors of the transposed input.
constexpr ShortestRow kShortestTransposedRow = {kGpuLineBytes, kGpuLineBytes};  // Hopper
// An input counts as transposed from this stride along the target's rows.
constexpr int kTransposedStride = 8;  // Hopper
// A warp then takes this many chunks from each of several rows.
constexpr int kColumnLanes = 4;  // H100

// For a mask that repeats over planes. A row has to fill a warp, and a plane a block.
constexpr int kPlanesPerThread = 8;                                       // H100
constexpr int kFewestPlanes = 4;                                          // H100
constexpr int kShortestPlaneRowBytes = kernels::kWarpSize * kChunkBytes;  // H100
constexpr int kSmallestPlaneBytes = 4 * kShortestPlaneRowBytes;           // H100

// A mask that picks rows is turned into a list of them from these sizes on. Every row that is not
// aligned has two partial lines, which are slow to write to the host.
constexpr int64_t kFewestBytesToListRows = 32 << 20;            // Hopper
constexpr int64_t kShortestListedRunBytes = 2 * kGpuLineBytes;  // Hopper
constexpr int64_t kLongHostRunBytes = 16 << 10;                 // Hopper

constexpr int kHostRunThreads = 256;  // Hopper
// With at most this many elements selected in a warp, single stores beat reading and blending.
constexpr int kMostSingleHostStores = 3;  // Hopper

// Shared memory that a block asks for and does not use, so that only four blocks on a
// multiprocessor write the host at once. Their addresses then stay closer together, which is worth
// a tenth on sparse masks.
inline int host_ballast_bytes(const Gpu& gpu) {
  constexpr int kBlocks = 4;  // H200
  constexpr int kMostWithoutOptIn = 48 << 10;
  return std::clamp(gpu.shared_bytes / kBlocks - gpu.reserved_shared_bytes, 0, kMostWithoutOptIn);
}

// ---- compact ----

constexpr int kTileWarps = 8;              // H200
constexpr int kMaxWarpSteps = 8;           // H200
constexpr int kMaxSingleLaunchWarps = 16;  // H200
// Long tiles spread a block's latency over more work, but pay only while this many threads remain.
inline int64_t fewest_tile_threads(const Gpu& gpu) { return 2 * full_occupancy(gpu); }  // H200
// With no scan to follow, short tiles cost nothing, and the last ones end sooner.
constexpr int kCountOnlyWarpSteps = 2;  // H100
// A tile is kept as a list if it selects under one element in this many.
constexpr int kListedTileSparsity = 64;  // H100
// Transposed flags get a pass of their own from these sizes on.
constexpr int64_t kFewestTransposedFlags = 1 << 20;  // Hopper
constexpr int kFewestTransposedRows = 8;             // Hopper
constexpr int kPaddingRowsPerThread = 8;             // H200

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
constexpr int64_t kMostSingleLaunchOutputBytes = 256 << 10;  // H200
// In a graph, aten is quicker for more flags than the first, up to the second.
constexpr int64_t kFewReplayedFlags = 512;       // Hopper
constexpr int64_t kManyReplayedFlags = 1 << 18;  // Hopper

// Counts along dimensions. A total of up to this many flags is left to one thread.
constexpr int kMostFewFlags = 16;    // H100
constexpr int kFewTotalsAtOnce = 4;  // H100
constexpr int kTallyThreads = 256;   // H100
// Loads that a thread keeps in flight: chunks along a run, or words across columns.
constexpr int kTallyChunksAtOnce = 4;                                                 // H100
constexpr int kTallyWordsAtOnce = 4;                                                  // H100
constexpr int tally_blocks(bool are_loads_whole) { return are_loads_whole ? 6 : 4; }  // H100
// Up to this many rounds of loads take less time than clearing a result for several blocks to
// share.
constexpr int kMostUnsplitRounds = 4;  // H100
// With fewer columns than a load takes, aten's `any` and `all` are quicker from this many flags on.
constexpr int64_t kManyFlagsInFewColumns = 1 << 24;  // H200
// Blocks across columns each end in many stores to the same few lines, so one wave of them is best.
inline int64_t most_split_blocks(const Gpu& gpu, bool is_across, bool are_loads_whole) {
  return is_across ? gpu.multiprocessors * tally_blocks(are_loads_whole)
                   : 4 * full_occupancy(gpu) / kTallyThreads;  // H100
}

// Running counts.
constexpr int kRunningThreads = 256;    // H100
constexpr int kRunningFlagsAtOnce = 4;  // H100
// Longer rows are cut into segments if they are too few to fill the GPU. That takes three launches.
constexpr int kMostUncutRounds = 12;  // H100
// The segments that a block ranks in the time of one such round.
constexpr int kSegmentsRankedInRound = 160;                                              // H100
inline int64_t fewest_uncut_threads(const Gpu& gpu) { return full_occupancy(gpu) / 4; }  // H100

// ---- map ----

constexpr int kMapThreads = 256;          // H100
constexpr int kRemapThreads = 128;        // H100
constexpr int kMapElementsPerThread = 4;  // H100
// The ends of a shorter run take more stores than an element at a time does.
constexpr int kShortestRaggedSlotRunBytes = 2 * kGpuLineBytes;  // H100
// A slot's elements are better read by adjacent lanes than by one, if they lie this far apart.
constexpr int kFarApartBytes = 2 * kernels::kSectorBytes;  // H100
// So they are in a small tensor, whose time is that of one thread, if they are not consecutive.
constexpr int kFewestElementsToGatherInSlots = 1 << 15;  // H100

// A transposition's tile: its slots, those in each of its rows, and its shared memory, before
// the halo.
constexpr int tile_slots(int64_t all_slots) { return all_slots < (1 << 16) ? 256 : 1024; }  // H100
constexpr int kTileRowSlots = 16;                                                           // H100
constexpr int kByteTileRowSlots = 8;                                                        // H100
constexpr int kMostTileBytes = 24 << 10;                                                    // H100
// A smaller matrix leaves most of a block idle, and the cache holds it anyway.
constexpr int kFewestMatrixSlots = 128;  // H100
// A smaller tensor is done sooner by more threads with less to do.
constexpr int kFewestElementsToTile = 1 << 16;  // H100
// A tile stores the ends of a row an element at a time, unless they are aligned to this many bytes.
constexpr int tile_row_alignment(int width) {
  return width <= 2 ? kChunkBytes : kernels::kSectorBytes;  // H100
}
// A row of this many elements makes up for such ends.
constexpr int shortest_ragged_tile_row(int width) {
  return width <= 2 ? 64 : width == 4 ? 48 : 32;  // H100
}

// A transposed input that suits no tile goes in bands of this many elements, if it would otherwise
// touch so many sectors before it came back to the first. Wider elements gain too little.
constexpr int kMapBandElements = 16;          // H100
constexpr int kFewestSectorsToBand = 256;     // H100
constexpr int kWidestBandedElementBytes = 4;  // H100
// Columns that fill no band take a second pass over their sectors, which a few bands do not repay.
constexpr int kFewestUnevenBands = 4;  // H100

// A concatenation interleaves its parts if the target's rows and some part's runs are this short.
constexpr int kLongestInterleavedRunBytes = kGpuLineBytes - 1;  // H100
constexpr int longest_interleaved_row_bytes(int parts) {
  return std::min(2 * kGpuLineBytes * parts, 2048);  // H100
}
// With fewer one-byte elements, the 16 that a thread places one by one set the time.
constexpr int64_t kFewestBytesToInterleave = 1 << 20;  // H200
// Large tiles pay only where there are enough to fill the GPU.
constexpr int interleaved_tile_bytes(int64_t bytes) {
  return bytes < (16 << 20) ? 4 << 10 : 16 << 10;  // H100
}
// From this size on, a fill and a copy pad sooner if the input is transposed and has long rows, or
// is under a third of the result.
constexpr int64_t kFewestElementsToPadInTwoPasses = 1 << 20;  // H100
constexpr int kShortestRowPaddedInTwoPasses = 64;             // H100
constexpr int kMostPaddingGrowth = 3;                         // H100
// Bytes in rows shorter than a chunk are remapped one at a time, which loses from this many on.
constexpr int64_t kMostBytesRemappedSingly = 1 << 22;  // H200
// A concatenation that takes several launches has to move this much with each to hide them.
constexpr int64_t kFewestBytesInLaunch = 16 << 20;  // H100
// aten is quicker for transposed inputs with shorter rows than this, in elements. That holds from
// the first size of result on if they end within sectors, and from the second if within lines.
constexpr int kShortestTransposedCatRow = 96;               // Hopper
constexpr int64_t kFewestCatBytesToSplitSectors = 2 << 20;  // Hopper
constexpr int64_t kFewestCatBytesToSplitLines = 16 << 20;   // Hopper

// ---- index ----

constexpr int kIndexThreads = 256;  // H100
// Elements that a thread keeps in flight: from global memory, and from fetched rows.
constexpr int indexed_at_once(int width) { return width <= 4 ? 4 : 2; }  // H100
constexpr int kFetchedAtOnce = 4;                                        // H100
// Single elements of a dimension this long each cost a random access to memory, whoever moves them.
// There we tie at best, and lose up to a fifth on some patterns, if they are this many.
constexpr int64_t longest_gathered_dim(int width) {
  return (1 << 28) / std::max(width, 4) - 1;  // Hopper
}
constexpr int64_t kLongestScatteredDim = (1 << 22) - 1;  // H200
constexpr int64_t kManySinglePicks = 1 << 20;            // H200
// So many indices would push a gather's source out of the cache, which costs up to an eighth.
constexpr int64_t kFewestIndicesToStream = 1 << 24;  // H100
// A copy between operands whose innermost dimensions differ goes in bands of the target's, each
// this wide.
constexpr int kIndexBandElements = 32;  // H100
// Up to this many columns form one band, since one more dimension costs more than a cut saves.
constexpr int kMostUncutColumns = 128;  // H100
// The row kernels' bands are at least a line of the target wide.
constexpr int row_band_elements(int width) {
  return std::max(kGpuLineBytes / width, kIndexBandElements);  // H200
}
// With fewer columns, a band would write parts of sectors, and lose.
constexpr int kFewestRowBandColumns = 8;  // H200
// A scatter whose index is transposed takes this many rows at a time, if it writes more than the
// second number of elements to each. It takes all rows of a target that the cache holds.
constexpr int kScatterBandRows = 8;                   // H100
constexpr int kMostUnbandedScatterPicks = 512;        // H100
constexpr int64_t kMostCachedScatterBytes = 8 << 20;  // H100
// From this size on, a kernel that first lists or fetches rows makes up for that step.
constexpr int64_t kFewestBytesToTileRows = 2 << 20;  // H100
// Runs that are not aligned are moved in chunks from this length on.
constexpr int kShortestIndexedRaggedRunBytes = 2 * kGpuLineBytes;  // H100
// A gather within rows fetches them to shared memory, this much for a block or else one row.
constexpr int kFetchedTileBytes = 16 << 10;                  // H100
constexpr int kShortestFetchedRowBytes = 2 * kGpuLineBytes;  // H100
// That pays if it takes at least one of this many elements of a row, and at most this many times
// all of them.
constexpr int kFetchedRowSparsity = 4;  // H100
constexpr int kFetchedRowReuse = 8;     // H100

// ---- index: rows ----

constexpr int kRowTileThreads = 256;  // Hopper
constexpr int kMostTileRows = 1024;   // Hopper
// Enough threads to fill the GPU, but not so many that starting the idle ones takes long.
inline int64_t fewest_row_threads(const Gpu& gpu) { return full_occupancy(gpu); }    // Hopper
inline int64_t most_row_threads(const Gpu& gpu) { return 4 * full_occupancy(gpu); }  // Hopper
constexpr int64_t kFewestTileSlots = 1024;                                           // Hopper
constexpr int64_t kUsualTileSlots = 4096;                                            // Hopper
// Slots that a thread keeps in flight.
constexpr int kUnitSlotsAtOnce = 4;   // Hopper
constexpr int kChunkSlotsAtOnce = 2;  // Hopper
// The ends of a chunked run take a store for each unit, and each of those crosses PCIe alone.
constexpr int shortest_chunked_run_bytes(bool on_pcie) {
  return on_pcie ? 8 * kGpuLineBytes : 4 * kChunkBytes;  // Hopper
}
constexpr int kLineAlignedHostRunBytes = 2 * kGpuLineBytes;  // Hopper

constexpr int kPcieRowThreads = 1024;  // H200
constexpr int kPcieSlotsAtOnce = 2;    // H200
// The fewest blocks that fill PCIe with 16-byte accesses.
constexpr int kBlocksToReadHost = 8;   // H200
constexpr int kBlocksToWriteHost = 6;  // H200
// These spend time waiting: for their writes to land, and for the rest of each line.
constexpr int kBlocksToDrainWrites = 8;  // H200
constexpr int kBlocksToFillLines = 16;   // H200
// The fewest that keep the pace below.
constexpr int kBlocksToWriteHostInBackground = 4;  // H200
// A part of a line takes a host 2 to 4 ns, where a whole one takes 1.2. In longer runs that is
// lost.
constexpr int kLongestSplitRunBytes = 2048;  // H200
// Accesses that fill PCIe queue up inside the GPU, and slow every other kernel. So a copy in the
// background keeps to about 85% of the link, in bytes a nanosecond. Before Hopper that is PCIe 4.
inline int background_pcie_rate(const Gpu& gpu) { return gpu.major >= 9 ? 45 : 22; }  // H200

// ---- optim ----

// These three also fix the order of a norm's sums, and so its last bit.
constexpr int kOptimTile = 4096;         // H100
constexpr int kNormThreads = 128;        // H100
constexpr int kNormTotalThreads = 1024;  // H100
constexpr int kStepThreads = 256;        // H100

// ---- transfer: on the GPU ----

constexpr int kArrayThreads = 256;  // H200
// Enough to fill PCIe.
constexpr int kMostBlocksPerArray = 32;  // H200
// The copy engine is the quickest way for one array, and leaves the multiprocessors free. But it
// takes a call for each, so several smaller than this share a launch.
constexpr int64_t kCopyEngineBytes = 128 << 10;  // H200

// The copy engines reach 83% of PCIe's speed with copies of the first length, and 98% with the
// second.
constexpr int64_t kShortestDmaBytes = 128 << 10;  // H200
constexpr int64_t kFullSpeedDmaBytes = 1 << 20;   // H200
// Other streams' downloads wait for this much. Each turn leaves PCIe idle for about 10 us.
constexpr int64_t kDmaTurnBytes = 16 << 20;  // H200
// PCIe idles while the kernel that packs this waits for room among other kernels.
constexpr int64_t kMostGpuStagingBytes = 64 << 20;  // H200
// Shorter rows cross PCIe sooner than the CPU can look at their numbers, or sort those.
constexpr int64_t kShortestPlannedRowBytes = 256;      // H200
constexpr int64_t kShortestSortedRowBytes = 16 << 10;  // H200

constexpr int kPairThreads = 256;  // H200
// Scattered accesses to host memory are limited by address translation, not by PCIe. From this
// many on, pairs are sorted into buckets of nearby host rows.
constexpr int64_t kFewestPairsToOrder = 2048;  // H200
constexpr int kMaxBucketBits = 13;             // H200
// Changes that a block lists, then sends, at a time.
constexpr int kChangeWindow = 2048;  // H200

// ---- transfer: on the host, as measured on the CPUs beside those cards ----

// The least memory that is worth a CPU thread.
constexpr int64_t kLeastTaskBytes = 256 << 10;  // Hopper
// Rows that the CPU copies in one pass, and the least of each row that is worth a thread.
constexpr int64_t kHostRowBatch = 256;        // Hopper
constexpr int64_t kLongHostPartBytes = 4096;  // Hopper
// Each run of a host tensor crosses PCIe as a request of its own. The CPU gathers shorter ones
// faster.
constexpr int64_t kShortestPcieRunBytes = kernels::kHostLineBytes;  // Hopper
// Up to this many elements, requests across PCIe cost less than a launch that uploads them.
constexpr int64_t kMostElementsNotUploaded = 1 << 10;  // Hopper
// Up to this size, the CPU checks its own indices sooner than a kernel can be launched to.
constexpr int64_t kMostBytesCheckedOnHost = 64 << 10;  // Hopper
// Moving a run costs the CPU about as much as copying this many more bytes.
constexpr int64_t kRunOverheadBytes = 32;  // Hopper
// Less than this takes no longer to stage than its mask takes to count.
constexpr int64_t kFewestBytesToCount = 512 << 10;  // Hopper

}  // namespace tchk::tuning
