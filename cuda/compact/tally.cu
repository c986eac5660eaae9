#include "cuda/compact/tally.h"

#include "cuda/compact/tuning.h"
#include "cuda/core/launch.cuh"

namespace tchk::kernels {
namespace {

constexpr int kThreads = TallyPlan::kThreads;
constexpr int kTotals = Tally::kTotals;
constexpr int kFlags = Tally::kFlags;
template <bool IsWhole>
constexpr int kResidentBlocks =
    std::min(tuning::tally_blocks(IsWhole), kMaxResidentThreads / kThreads);

// Adds up `value` over the threads whose numbers differ only in `bits`. The whole block calls it.
__device__ __forceinline__ uint32_t sum_over_team(uint32_t value, uint32_t bits) {
#pragma unroll
  for (int distance = 1; distance < kWarpSize; distance *= 2) {
    if (bits & distance) value += __shfl_xor_sync(kAllLanes, value, distance);
  }
  if (bits < kWarpSize) return value;
  __shared__ uint32_t of_warps[kThreads];
  // An earlier call may still be reading.
  __syncthreads();
  of_warps[threadIdx.x] = value;
  __syncthreads();
  value = 0;
#pragma unroll
  for (uint32_t warp = 0; warp < kThreads / kWarpSize; ++warp) {
    const uint32_t other = warp * kWarpSize + lane_id();
    if (((other ^ threadIdx.x) & ~bits) == 0) value += of_warps[other];
  }
  return value;
}

// Turns counts into totals. For kAll they count the zeros, so that a block can judge by its own.
class Totals {
 public:
  Totals(const Tally& tally, const TallyPlan& plan)
      : data_(tally.totals), total_(tally.total), is_split_(plan.splits > 1) {}

  __host__ __device__ bool counts_zeros() const { return total_ == Total::kAll; }

  // Gives totals that blocks share the value for a count of 0.
  Status prepare(int64_t numel, Stream stream) const {
    if (!is_split_) return {};
    const int width = total_ == Total::kI64 ? 8 : total_ < Total::kAny ? 4 : 1;
    return {cudaMemsetAsync(data_, counts_zeros(), numel * width, stream)};
  }

  __device__ __forceinline__ void add(uint64_t offset, uint32_t count) const {
    if (is_split_ && count == 0) return;
    switch (total_) {
      case Total::kI64:
        return add_as<unsigned long long>(offset, count);
      case Total::kI32:
        return add_as<uint32_t>(offset, count);
      case Total::kF32:
        return add_as<float>(offset, count);
      default:
        static_cast<uint8_t*>(data_)[offset] = (count != 0) != counts_zeros();
    }
  }

 private:
  template <class T>
  __device__ __forceinline__ void add_as(uint64_t offset, T count) const {
    T* total = static_cast<T*>(data_) + offset;
    if (is_split_) {
      atomicAdd(total, count);
    } else {
      *total = count;
    }
  }

  void* data_;
  Total total_;
  bool is_split_;
};

// Which loads fall to a thread.
struct Share {
  explicit Share(const TallyPlan& plan)
      : teams(plan.teams), loads(plan.loads), lane_bits(ceil_log2(plan.lanes)) {}

  // Calls `visit(first)` for each round, whose loads are `first`, and then every `lanes()` more.
  template <int AtOnce, class Visit>
  __device__ __forceinline__ void for_each_round(uint32_t lane, const Visit& visit) const {
    const uint32_t in_round = AtOnce * lanes();
#pragma unroll 1
    for (uint32_t first = blockIdx.y * in_round + lane; first < loads;
         first += gridDim.y * in_round) {
      visit(first);
    }
  }

  __device__ __forceinline__ uint32_t lanes() const { return 1 << lane_bits; }
  __device__ __forceinline__ uint32_t teams_in_block() const { return kThreads >> lane_bits; }

  uint32_t teams;
  uint32_t loads;
  int lane_bits;
};

// The runs that loads are taken from.
struct Runs {
  Runs(const Tally& tally, const TallyPlan& plan)
      : flags(tally.flags),
        end(flags + tally.kept.reach(kFlags) + tally.counted.reach(0) + 1),
        length(plan.length),
        stride(plan.stride),
        per_run(plan.per_run),
        kept(tally.kept, /*first_dim=*/plan.way == TallyPlan::Way::kAcross) {}

  // Which of the `Count` flags from `start` on lie within a run. `start` may be negative, but is
  // greater than -Count.
  template <int Count>
  __device__ __forceinline__ uint32_t within(int64_t start) const {
    const int64_t first = max(start, int64_t{0});
    return Vector<uint8_t, Count>::within(start - first, min(length - first, int64_t{Count}));
  }

  // Whether the bytes from `first` up to `last` can be read in wide loads, gaps and all.
  __device__ __forceinline__ bool can_read(const uint8_t* first, const uint8_t* last) const {
    return stride == 1 && first >= flags && last <= end;
  }

  const uint8_t* flags;
  const uint8_t* end;
  int64_t length;
  uint32_t stride;
  Divider<uint32_t> per_run;
  // It lacks the innermost dimension if the runs lie along that.
  WholeIndexer<Tally::kOperands> kept;
};

// A team is adjacent threads, which load aligned vectors of the runs that make one total.
template <bool IsWhole>
__global__ void __launch_bounds__(kThreads, kResidentBlocks<IsWhole>)
    tally_along(const Share share, const Totals totals, const __grid_constant__ Runs runs,
                const __grid_constant__ WholeIndexer<1> run_starts) {
  using Vector = Vector<uint8_t>;
  constexpr int kAtOnce = tuning::kTallyVectorsAtOnce;
  const uint32_t team = blockIdx.x * share.teams_in_block() + (threadIdx.x >> share.lane_bits);
  const uint32_t lane = threadIdx.x % share.lanes();
  uint64_t at[Tally::kOperands];
  runs.kept.locate(min(team, share.teams - 1), at);
  const uint32_t flipped = totals.counts_zeros() ? ~0u : 0, stride = IsWhole ? 1 : runs.stride;
  uint32_t count = 0;
  share.for_each_round<kAtOnce>(lane, [&](uint32_t first_load) {
    Vector vectors[kAtOnce] = {};
    uint32_t wanted[kAtOnce] = {};
#pragma unroll
    for (int k = 0; k < kAtOnce; ++k) {
      uint32_t run = first_load + k * share.lanes();
      if (run >= share.loads) break;
      const int64_t in_run = runs.per_run.divide(run);
      uint64_t offset[1] = {};
      if (run > 0) run_starts.locate(run, offset);
      const uint8_t* flags = runs.flags + at[kFlags] + offset[0];
      const int lead = !IsWhole && stride == 1 ? address_of(flags) % kVectorBytes : 0;
      const int64_t start = in_run * kVectorBytes - lead;
      const uint8_t* first = flags + start * stride;
      wanted[k] = IsWhole ? Vector::kAll : runs.within<kVectorBytes>(start);
      vectors[k] = IsWhole || runs.can_read(first, first + kVectorBytes)
                       ? Vector::load_aligned(first)
                       : Vector::load_strided(first, stride, wanted[k]);
    }
#pragma unroll
    for (int k = 0; k < kAtOnce; ++k)
      count += __popc((vectors[k].nonzero_bits() ^ flipped) & wanted[k]);
  });
  count = sum_over_team(count, share.lanes() - 1);
  if (lane == 0 && team < share.teams) totals.add(at[kTotals], count);
}

// Adjacent threads are in different teams, and load the words of one row side by side.
template <bool IsWhole>
__global__ void __launch_bounds__(kThreads, kResidentBlocks<IsWhole>)
    tally_across(const Share share, const Totals totals, const __grid_constant__ Runs runs,
                 int64_t row_stride, int64_t total_stride) {
  constexpr int kAtOnce = tuning::kTallyWordsAtOnce, kColumns = TallyPlan::kColumns;
  using Word = Vector<uint8_t, kColumns>;
  const uint32_t team = blockIdx.x * share.teams_in_block() + threadIdx.x % share.teams_in_block();
  const uint32_t lane = threadIdx.x / share.teams_in_block();
  uint32_t run = min(team, share.teams - 1);
  const int64_t start = int64_t{runs.per_run.divide(run)} * kColumns;
  uint64_t at[Tally::kOperands];
  runs.kept.locate(run, at);
  const uint8_t* flags = runs.flags + at[kFlags] + start * runs.stride;
  const uint32_t wanted = runs.within<kColumns>(start);
  const uint32_t flipped = totals.counts_zeros() ? 0x01010101u : 0;
  const int64_t load_stride = share.lanes() * row_stride;
  uint32_t counts[kColumns] = {};
  share.for_each_round<kAtOnce>(lane, [&](uint32_t first_row) {
    const uint8_t* first = flags + first_row * row_stride;
    // The sum has a byte for each column.
    const auto add_up = [&](const auto& load) {
      uint32_t words[kAtOnce], sum = 0;
#pragma unroll
      for (int k = 0; k < kAtOnce; ++k) {
        const bool exists = first_row + k * share.lanes() < share.loads;
        words[k] = exists ? load(first + k * load_stride).words[0] : flipped;
      }
#pragma unroll
      for (const uint32_t word : words) sum += nonzero_tops(word) >> 7 ^ flipped;
      return sum;
    };
    const uint32_t sum =
        IsWhole ? add_up([](const uint8_t* p) { return Word::load_aligned(p); })
        : runs.can_read(first - 4, first + (kAtOnce - 1) * load_stride + kColumns + 4)
            ? add_up([](const uint8_t* p) { return Word::load_shifted(p); })
            : add_up([&](const uint8_t* p) { return Word::load_strided(p, runs.stride, wanted); });
#pragma unroll
    for (int c = 0; c < kColumns; ++c) counts[c] += sum >> 8 * c & 0xff;
  });
#pragma unroll
  for (int c = 0; c < kColumns; ++c) {
    const uint32_t count = sum_over_team(counts[c], kThreads - share.teams_in_block());
    if (lane == 0 && team < share.teams && (wanted >> c & 1)) {
      totals.add(at[kTotals] + (start + c) * total_stride, count);
    }
  }
}

// Where the flags of one total lie.
struct FewFlags {
  explicit FewFlags(const Layout<1>& counted) : size(counted.numel()) {
    const WholeIndexer<1> indexer(counted);
    for (int i = 0; i < size; ++i) indexer.locate(i, offsets[i]);
  }

  int size;
  uint64_t offsets[tuning::kMaxFewFlags][1];
};

using KeptIndexer = Indexer<uint32_t, Tally::kOperands, kMaxWholeDims>;

// Adjacent threads take adjacent totals.
__global__ void __launch_bounds__(kThreads)
    tally_few(const uint8_t* flags, const Totals totals, uint64_t first_total, uint32_t numel,
              const __grid_constant__ KeptIndexer kept, const __grid_constant__ FewFlags few) {
  constexpr int kAtOnce = tuning::kFewTotalsAtOnce;
  const uint32_t first = blockIdx.x * kAtOnce * kThreads + threadIdx.x;
  if (first >= numel) return;
  uint32_t positions[kAtOnce], at[kAtOnce][Tally::kOperands], counts[kAtOnce] = {};
  spread_positions<kThreads>(first, numel, positions);
  kept.locate(positions, at);
#pragma unroll 2
  for (int i = 0; i < few.size; ++i) {
#pragma unroll
    for (int k = 0; k < kAtOnce; ++k) counts[k] += (flags + few.offsets[i][0])[at[k][kFlags]] != 0;
  }
#pragma unroll
  for (int k = 0; k < kAtOnce; ++k) {
    totals.add(first_total + at[k][kTotals],
               totals.counts_zeros() ? few.size - counts[k] : counts[k]);
  }
}

Status count_few(const Tally& tally, const Totals& totals, Stream stream) {
  const FewFlags few(tally.counted);
  const auto visit = [&](const Layout<Tally::kOperands>& kept, const auto& offsets) {
    tally_few<<<blocks_for(kept.numel(), tuning::kFewTotalsAtOnce * kThreads), kThreads, 0,
                stream>>>(tally.flags + offsets[kFlags], totals, offsets[kTotals], kept.numel(),
                          KeptIndexer(kept), few);
    return launched();
  };
  return for_each_piece(tally.kept, {kMaxWholeDims, kPieceLimits.elements}, visit);
}

}  // namespace

Status count_flags(const Tally& tally, const TallyPlan& plan, Stream stream) {
  const Totals totals(tally, plan);
  if (plan.way == TallyPlan::Way::kFew) return count_few(tally, totals, stream);
  const Status prepared = totals.prepare(tally.kept.numel(), stream);
  if (!prepared.ok()) return prepared;
  const dim3 grid(plan.blocks, plan.splits);
  if (plan.way == TallyPlan::Way::kAcross) {
    const auto kernel = plan.are_loads_whole ? tally_across<true> : tally_across<false>;
    kernel<<<grid, kThreads, 0, stream>>>(Share(plan), totals, Runs(tally, plan),
                                          tally.counted[0].strides[0],
                                          tally.kept[0].strides[kTotals]);
  } else {
    const auto kernel = plan.are_loads_whole ? tally_along<true> : tally_along<false>;
    kernel<<<grid, kThreads, 0, stream>>>(Share(plan), totals, Runs(tally, plan),
                                          WholeIndexer<1>(tally.counted, /*first_dim=*/1));
  }
  return launched();
}

}  // namespace tchk::kernels
