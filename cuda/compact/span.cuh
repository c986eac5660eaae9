// The part of a compaction that one warp emits, and how its lanes share the selected elements.
//
// Lanes hold unequal numbers of set bits, so they first write their positions into one list in
// shared memory, in order. They then take turns at its entries. That evens out the work, and gives
// adjacent lanes adjacent ranks, so that the stores coalesce.
#pragma once

#include "cuda/compact/compact.h"
#include "cuda/core/launch.cuh"

namespace tchk::kernels {

// A warp's list of selected positions, relative to its span: a strip's worth, and a few held over
// from the strip before. The gap after every 64 entries spreads a fully selected strip over all
// banks.
struct PositionList {
  static constexpr int kCapacity = kStripElements + kWarpSize;

  __device__ __forceinline__ uint16_t& operator[](uint32_t i) { return entries[i + i / 64 * 2]; }

  uint16_t entries[kCapacity + kCapacity / 64 * 2];
};

// Selected elements of consecutive ranks.
struct Batch {
  // Calls `visit(positions, first_rank, wanted)` with `Count` elements for each lane, of ranks
  // `first_rank + 32 k`. Adjacent lanes get adjacent ranks, and lane 0 those for which
  // `rank + shift` is a multiple of 32: stores that split a sector are a third slower.
  template <int Count, class Visit>
  __device__ __forceinline__ void for_each(int64_t shift, const Visit& visit) const {
    const int skew = static_cast<int>(rank + shift) & (kWarpSize - 1);
#pragma unroll 1
    for (int first = lane_id() - skew; first < length; first += Count * kWarpSize) {
      uint64_t positions[Count];
      bool wanted[Count];
#pragma unroll
      for (int k = 0; k < Count; ++k) {
        const uint32_t at = first + k * kWarpSize;
        wanted[k] = at < static_cast<uint32_t>(length);
        positions[k] = origin + list[wanted[k] ? at : 0];
      }
      visit(positions, rank + first, wanted);
    }
  }

  PositionList& list;
  // What the list's entries are relative to.
  int64_t origin;
  int64_t rank;
  int length;
};

// Either a few strips of bits, or a whole sparse tile whose positions are in `list` already.
struct WarpSpan {
  // Calls `visit(batch)` on the selected elements of ranks under `rank_limit`, in order.
  template <class Visit>
  __device__ __forceinline__ void for_each_batch(int64_t rank_limit, const Visit& visit) const {
    int64_t next_rank = rank;
    int held = strips == 0 ? selected : 0;
#pragma unroll 1
    for (int strip = 0; strip <= strips && next_rank < rank_limit; ++strip) {
      const uint32_t word = strip < strips ? words[strip * kWarpSize] : 0;
      const int through = warp_prefix_sum(__popc(word));
      const int arriving = __shfl_sync(kAllLanes, through, kWarpSize - 1);
      // Sparse strips pile up in the list, so that their loads go out together.
      if (strip == strips || held + arriving > list.kCapacity) {
        // Holding a few over lets the batch end on a whole sector.
        const int over = strip == strips ? 0 : static_cast<int>(next_rank + held) & (kWarpSize - 1);
        const int length = held - over;
        __syncwarp();
        visit(Batch{list, position, next_rank,
                    static_cast<int>(min(int64_t{length}, rank_limit - next_rank))});
        move_to_front(length, over);
        next_rank += length;
        held = over;
      }
      list_word(word, strip, held + through);
      held += arriving;
    }
  }

  // `Batch::for_each`, over every batch.
  template <int Count, class Visit>
  __device__ __forceinline__ void for_each_selected(int64_t rank_limit, const Visit& visit) const {
    for_each_batch(rank_limit, [&](const Batch& batch) { batch.for_each<Count>(0, visit); });
  }

  // Lists the bits of this lane's word so that they end just before `end`.
  __device__ __forceinline__ void list_word(uint32_t word, int strip, int end) const {
    const int first_bit = (strip * kWarpSize + lane_id()) * 32;
#pragma unroll 1
    while (word != 0) {
      const int bit = 31 - __clz(word);
      list[--end] = static_cast<uint16_t>(first_bit + bit);
      word ^= 1u << bit;
    }
  }

  // Moves up to a warp's worth of entries.
  __device__ __forceinline__ void move_to_front(int first, int length) const {
    const uint16_t entry = lane_id() < length ? list[first + lane_id()] : 0;
    __syncwarp();
    if (lane_id() < length) list[lane_id()] = entry;
  }

  // This lane's word of strip s is `words[32 s]`.
  const uint32_t* words;
  // Zero for a sparse tile.
  int strips;
  // Of the first bit. Negative in a span that starts with the lead.
  int64_t position;
  // Of the first selected element.
  int64_t rank;
  int selected;
  // Over the whole input.
  int64_t total;
  PositionList& list;
};

}  // namespace tchk::kernels
