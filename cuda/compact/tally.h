// Counts of non-zero bytes over some of a tensor's dimensions, and the tests that follow from them.
#pragma once

#include "cuda/compact/tuning.h"
#include "cuda/core/indexer.h"

namespace tchk::kernels {

// What is stored of each count. A float must be able to hold it exactly. The last two are a byte
// that is 0 or 1.
enum class Total : uint8_t { kI64, kI32, kF32, kAny, kAll };

struct Tally {
  enum Operand { kTotals, kFlags, kOperands };

  const uint8_t* flags = nullptr;
  void* totals = nullptr;
  Total total = Total::kI64;
  // The dimensions that remain, and those of the flags that are counted over. Each has at least one
  // element, and at most kMaxWholeDims dimensions.
  Layout<kOperands> kept;
  Layout<1> counted;
};

// Shares a tally among threads.
//
// A team of lanes shares the loads for one total, or for four adjacent ones, and a block holds one
// or more teams. If that leaves the GPU idle, the loads are also split among blocks, which add to
// the totals atomically.
class TallyPlan {
 public:
  static constexpr int kThreads = tuning::kTallyThreads;
  static constexpr int kColumns = 4;

  enum class Way {
    // Each total is of a few flags, which one thread reads. The other fields then mean nothing.
    kFew,
    // The innermost dimension in memory is counted over. A load takes a vector of it.
    kAlong,
    // It is kept. A load takes `kColumns` of it.
    kAcross,
  };

  // Puts the tally's layouts in the order that the plan is for.
  TallyPlan(Tally& tally, const Gpu& gpu) {
    if (tally.counted.numel() <= tuning::kMaxFewFlags) return;
    tally.kept = tally.kept.ordered_by(Tally::kFlags);
    tally.counted = tally.counted.ordered_by(0);
    const bool is_across = lies_across(tally);
    way = is_across ? Way::kAcross : Way::kAlong;
    find_runs(tally, is_across);
    share_loads(tally, is_across, gpu);
  }

  // Whether there is a kernel for it. They number loads and teams in 32 bits.
  bool fits(const Tally& tally) const {
    return std::max({loads, teams, stride}) <= INT32_MAX &&
           (way != Way::kAcross || tally.counted.ndim() == 1);
  }

  Way way = Way::kFew;
  // Of the runs that loads are taken from: the innermost dimension in memory.
  int64_t length = 1;
  int64_t stride = 1;
  // The loads that cover one.
  int64_t per_run = 1;
  // Whether every load is aligned, and lies wholly within its run.
  bool are_loads_whole = false;
  int64_t teams = 1;
  // For each team.
  int64_t loads = 1;
  int lanes = 1;
  // For each split.
  int64_t blocks = 1;
  int64_t splits = 1;

 private:
  static bool lies_across(const Tally& tally) {
    // A stride of 0 sorts last.
    const auto rank = [](int64_t stride) { return static_cast<uint64_t>(stride - 1); };
    return tally.kept.ndim() > 0 &&
           rank(tally.kept[0].strides[Tally::kFlags]) < rank(tally.counted[0].strides[0]);
  }

  void find_runs(const Tally& tally, bool is_across) {
    length = is_across ? tally.kept[0].size : tally.counted[0].size;
    stride = is_across ? tally.kept[0].strides[Tally::kFlags] : tally.counted[0].strides[0];
    const uint64_t starts = address_of(tally.flags) |
                            tally.kept.stride_bits(Tally::kFlags, is_across) |
                            tally.counted.stride_bits(0, !is_across);
    const int load_bytes = is_across ? kColumns : kVectorBytes;
    are_loads_whole = stride == 1 && (starts | length) % load_bytes == 0;
    const int max_lead = stride == 1 && !is_across ? kVectorBytes - widest_access(starts) : 0;
    per_run = ceil_div(max_lead + length, load_bytes);
  }

  void share_loads(const Tally& tally, bool is_across, const Gpu& gpu) {
    teams = is_across ? tally.kept.numel() / length * per_run : tally.kept.numel();
    loads = is_across ? tally.counted.numel() : tally.counted.numel() / length * per_run;
    const int at_once = is_across ? tuning::kTallyWordsAtOnce : tuning::kTallyVectorsAtOnce;
    // Teams across a run lie side by side, and a warp's worth of them reads a whole line.
    const int side_by_side = is_across ? 1 << ceil_log2(std::min<int64_t>(per_run, kWarpSize)) : 1;
    // A vector of flags with gaps is itself many loads, and so enough for a lane.
    const int64_t useful_lanes = stride > 1 && !is_across ? loads : ceil_div(loads, at_once);
    lanes = 1 << ceil_log2(std::min<int64_t>(useful_lanes, kThreads / side_by_side));
    blocks = ceil_div(teams, kThreads / lanes);

    // Totals that are shared have to be cleared first, and that takes them to be dense.
    const int64_t rounds = ceil_div(loads, lanes * at_once);
    if (rounds <= tuning::kMaxUnsplitRounds ||
        tally.kept.reach(Tally::kTotals) >= tally.kept.numel())
      return;
    const int64_t max_blocks = tuning::max_split_blocks(gpu, is_across, are_loads_whole);
    // The first term keeps a block's counts within 32 bits.
    splits = std::max(ceil_div(loads, 1 << 26), std::min(max_blocks / blocks, rounds));
  }
};

// Takes no scratch. `plan` fits the tally. If the totals have gaps, no count may pass 32 bits.
TCHK_LAUNCHER(count_flags(const Tally& tally, const TallyPlan& plan, Stream stream));

}  // namespace tchk::kernels
