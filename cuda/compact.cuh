// The compaction engine, as templates over a sink. A Sink has
//   static constexpr int kResidentBlocks; // for emit_from_bits: trades registers for occupancy
//   void consume(const WarpSpan&) const;  // called by whole warps
//   void finish(int64_t total) const;     // called by every thread of the grid
#pragma once

#include "cuda/pack.cuh"

namespace tchk::kernels {

constexpr int kTileThreads = kTileWarps * kWarpSize;

template <class Indexer>
struct Flags {
  Flags(const Compaction& compaction, const TilePlan& plan)
      : data(compaction.flags.data),
        width(compaction.flags.width),
        significant(compaction.significant),
        extent{compaction.flags.layout.numel(), plan.lead, plan.consecutive},
        indexer(compaction.flags.layout) {}

  const void* data;
  int width;
  Pattern significant;
  Extent extent;
  Indexer indexer;
};

template <class T, class Indexer>
struct IsNonzero {
  using Element = T;
  const Flags<Indexer>& flags;

  __device__ __forceinline__ uint32_t chunk(int64_t position) const {
    // Read once, so it should not push the packed bits out of the cache.
    auto run = Packed<T>::load_streaming(static_cast<const T*>(flags.data) + position);
#pragma unroll
    for (int i = 0; i < run.kWords; ++i) run.words[i] &= flags.significant.words[i];
    return run.nonzero_bits();
  }

  template <int Count>
  __device__ __forceinline__ void test(const uint64_t (&positions)[Count],
                                       bool (&results)[Count]) const {
    uint64_t offsets[Count][1];
    flags.indexer.locate(positions, offsets);
#pragma unroll
    for (int k = 0; k < Count; ++k) {
      const T element = static_cast<const T*>(flags.data)[offsets[k][0]];
      results[k] = any_bit(element & from_pattern<T>(flags.significant));
    }
  }
};

// A warp's list of selected positions, relative to its span. The gap after every 64 entries
// spreads the lanes of a fully selected step over all banks.
struct PositionList {
  uint16_t entries[kStepElements + kStepElements / 32];
  __device__ __forceinline__ uint16_t& operator[](int i) { return entries[i + i / 64 * 2]; }
};

// The consecutive steps that one warp emits.
struct WarpSpan {
  static constexpr int kMostInSparseSpan = UINT8_MAX;

  // This lane's word of step s is `words[32 s]`.
  const uint32_t* words;
  int steps;
  // Of the first bit. Negative in a span that starts with the lead.
  int64_t position;
  // Of the first selected element.
  int64_t rank;
  int selected;
  // Over the whole input.
  int64_t total;
  PositionList& list;

  // Calls `visit(positions, first_rank, wanted)` with `Count` selected elements for each lane,
  // of ranks `first_rank + 32 k`. Adjacent lanes get adjacent ranks, all under `rank_limit`.
  template <int Count, class Visit>
  __device__ __forceinline__ void for_each_selected(int64_t rank_limit, const Visit& visit) const {
    if (rank >= rank_limit) return;
    int64_t next_rank = rank;
    const bool sparse = steps > 1 && selected <= kMostInSparseSpan;
    if (sparse) list_sparse_span();
    int held = sparse ? selected : 0;
#pragma unroll 1
    for (int step = sparse ? steps : 0; step <= steps; ++step) {
      const uint32_t word = step < steps ? words[step * kWarpSize] : 0;
      const int through = warp_prefix_sum(__popc(word));
      const int arriving = __shfl_sync(kAllLanes, through, kWarpSize - 1);
      // Sparse steps pile up in the list, so that their loads go out together.
      if (step == steps || held + arriving > kStepElements) {
        drain<Count>(next_rank, static_cast<int>(min(int64_t{held}, rank_limit - next_rank)),
                     visit);
        next_rank += held;
        held = 0;
        if (next_rank >= rank_limit) return;
      }
      list_word(word, step, held + through);
      held += arriving;
    }
  }

  // Lists the bits of this lane's word so that they end just before `end`.
  __device__ __forceinline__ void list_word(uint32_t word, int step, int end) const {
    const int first_bit = (step * kWarpSize + lane_id()) * 32;
#pragma unroll 1
    while (word != 0) {
      const int bit = 31 - __clz(word);
      list[--end] = static_cast<uint16_t>(first_bit + bit);
      word ^= 1u << bit;
    }
  }

  // With a byte for each step's count, one scan ranks all the steps at once.
  __device__ __forceinline__ void list_sparse_span() const {
    static_assert(kMaxWarpSteps <= sizeof(uint64_t));
    uint32_t own[kMaxWarpSteps];
    uint64_t counts = 0;
#pragma unroll
    for (int step = 0; step < kMaxWarpSteps; ++step) {
      own[step] = step < steps ? words[step * kWarpSize] : 0;
      counts |= static_cast<uint64_t>(__popc(own[step])) << 8 * step;
    }
    const uint64_t through = warp_prefix_sum(counts);
    // The product adds each step's total to every later byte.
    const uint64_t ends =
        through + __shfl_sync(kAllLanes, through, kWarpSize - 1) * 0x0101010101010100;
#pragma unroll
    for (int step = 0; step < kMaxWarpSteps; ++step)
      list_word(own[step], step, ends >> 8 * step & 0xff);
  }

  template <int Count, class Visit>
  __device__ __forceinline__ void drain(int64_t first_rank, int held, const Visit& visit) const {
    __syncwarp();
    // Starting at a rank that is a multiple of 32 keeps the warp's stores on whole sectors.
    const int skew = static_cast<int>(first_rank) & (kWarpSize - 1);
#pragma unroll 1
    for (int first = lane_id() - skew; first < held; first += Count * kWarpSize) {
      uint64_t positions[Count];
      bool wanted[Count];
#pragma unroll
      for (int k = 0; k < Count; ++k) {
        const int at = first + k * kWarpSize;
        wanted[k] = at >= 0 && at < held;
        positions[k] = position + list[wanted[k] ? at : 0];
      }
      visit(positions, first_rank + first, wanted);
    }
    __syncwarp();
  }
};

// Loads that a sink of values keeps in flight for each lane.
template <class T, class Indexer>
constexpr int kLoadsAtOnce = (sizeof(T) <= 4 ? 4 : 2) * (kIsConsecutive<Indexer> ? 2 : 1);

// Calls `pad(row)` for the rows from `total` up to the capacity, shared over the grid.
template <class Pad>
__device__ __forceinline__ void for_each_padding_row(OutputRows rows, int64_t total,
                                                     const Pad& pad) {
  if (!rows.padded) return;
  const int64_t thread = int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  for (int64_t row = (total & -kWarpSize) + thread; row < rows.capacity;
       row += int64_t{gridDim.x} * blockDim.x) {
    if (row >= total) pad(row);
  }
}

struct RankedBits {
  RankedBits(void* scratch, const TilePlan& plan)
      : tile_ranks(static_cast<int64_t*>(scratch)),
        words(reinterpret_cast<uint32_t*>(static_cast<char*>(scratch) + plan.rank_bytes())),
        tiles(plan.tiles),
        warp_steps(plan.warp_steps),
        lead(plan.lead) {}

  __device__ __forceinline__ int64_t first_step(int64_t tile) const {
    return (tile * kTileWarps + warp_id()) * warp_steps;
  }

  // One more than there are tiles. The last is the total.
  int64_t* tile_ranks;
  uint32_t* words;
  int64_t tiles;
  int warp_steps;
  int lead;
};

template <class Sink>
__global__ void __launch_bounds__(kTileThreads, Sink::kResidentBlocks)
    emit_tiles(const RankedBits bits, const __grid_constant__ Sink sink) {
  __shared__ PositionList lists[kTileWarps];
  const int64_t total = bits.tile_ranks[bits.tiles];
  // Blocks past the last tile only pad.
  if (blockIdx.x < bits.tiles) {
    // The bits that were packed last are the likeliest to be in the cache still.
    const int64_t tile = bits.tiles - 1 - blockIdx.x;
    const int64_t tile_rank = bits.tile_ranks[tile];
    const uint32_t* words = bits.words + bits.first_step(tile) * kWarpSize + lane_id();
    int mine = 0;
#pragma unroll
    for (int step = 0; step < kMaxWarpSteps; ++step) {
      if (step < bits.warp_steps) mine += __popc(words[step * kWarpSize]);
    }
    const int selected = warp_sum(mine);
    const int before = sum_over_warps(selected).before_warp;
    if (selected > 0) {
      sink.consume({words, bits.warp_steps, bits.first_step(tile) * kStepElements - bits.lead,
                    tile_rank + before, selected, total, lists[warp_id()]});
    }
  }
  sink.finish(total);
}

// Sinks that only ever follow a mask are not compiled for the other widths.
enum class FlagWidth { kOneByte, kAny };

template <FlagWidth Width, class Sink>
__global__ void __launch_bounds__(kMaxSingleLaunchWarps* kWarpSize, 1)
    compact_in_one_block(const __grid_constant__ Flags<WholeIndexer<1>> flags, int64_t* total,
                         const __grid_constant__ Sink sink) {
  __shared__ PositionList lists[kMaxSingleLaunchWarps];
  __shared__ uint32_t words[kMaxSingleLaunchWarps * kWarpSize];
  const int first_bit = warp_id() * kStepElements;
  const auto pack = [&](auto bits) {
    return pack_step(IsNonzero<decltype(bits), WholeIndexer<1>>{flags}, flags.extent, first_bit);
  };
  if constexpr (Width == FlagWidth::kAny) {
    words[threadIdx.x] = with_bits(flags.width, pack);
  } else {
    words[threadIdx.x] = pack(uint8_t{});
  }
  const int selected = warp_sum(__popc(words[threadIdx.x]));
  const BlockSums<int> sums = sum_over_warps(selected);
  if (threadIdx.x == 0 && total) *total = sums.total;
  if (selected > 0) {
    sink.consume({words + threadIdx.x, 1, first_bit - flags.extent.lead, sums.before_warp, selected,
                  sums.total, lists[warp_id()]});
  }
  sink.finish(sums.total);
}

inline int64_t padding_threads(OutputRows rows) {
  constexpr int kRowsPerThread = 8;
  constexpr int64_t kMostThreads = 1 << 28;
  return rows.padded ? std::min(ceil_div(rows.capacity, kRowsPerThread), kMostThreads) : 0;
}

template <FlagWidth Width, class Sink>
Status emit_in_one_block(const Compaction& compaction, const Sink& sink, OutputRows rows,
                         Stream stream) {
  const TilePlan plan(compaction.flags);
  const int64_t warps =
      std::clamp<int64_t>(padding_threads(rows) / kWarpSize, plan.steps, kMaxSingleLaunchWarps);
  compact_in_one_block<Width><<<1, static_cast<unsigned>(warps) * kWarpSize, 0, stream>>>(
      Flags<WholeIndexer<1>>(compaction, plan), compaction.total, sink);
  return launched();
}

template <class Sink>
Status emit_from_bits(const Compaction& compaction, const Sink& sink, OutputRows rows,
                      Stream stream) {
  const TilePlan plan(compaction.flags);
  const int64_t blocks = std::max(plan.tiles, ceil_div(padding_threads(rows), kTileThreads));
  emit_tiles<<<static_cast<unsigned>(blocks), kTileThreads, 0, stream>>>(
      RankedBits(compaction.scratch, plan), sink);
  return launched();
}

}  // namespace tchk::kernels
