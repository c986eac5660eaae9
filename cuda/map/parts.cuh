// What the two kernels of a concatenation share: fitting many parts into one launch's arguments.
#pragma once

#include "cuda/map/concatenate.h"
#include "cuda/map/engine.cuh"

namespace tchk::kernels {

// The arguments of one launch. Its work is numbered, and each part has a range of the numbers.
template <class Plan, int MaxParts>
struct Batch {
  struct Entry {
    Pointers<2> pointers;
    uint32_t end;
    uint32_t plan;
  };

  Batch() {}

  bool has_room(bool needs_plan) const {
    return entry_count < MaxParts && (!needs_plan || plan_count < kPlansInLaunch);
  }
  void add(const Plan& plan) { new (&plans[plan_count++]) Plan(plan); }
  // It follows the plan that was added last.
  void add(const Pointers<2>& pointers, uint32_t count) {
    entries[entry_count++] = {pointers, total += count, plan_count - 1};
  }

  // Also makes `number` count from the start of the entry's range.
  __device__ __forceinline__ const Entry& find(uint32_t& number) const {
    uint32_t low = 0;
    for (uint32_t high = entry_count - 1; low < high;) {
      const uint32_t middle = (low + high) / 2;
      number < entries[middle].end ? high = middle : low = middle + 1;
    }
    if (low > 0) number -= entries[low - 1].end;
    return entries[low];
  }

  uint32_t total = 0, entry_count = 0, plan_count = 0;
  Entry entries[MaxParts];
  // Only those that are added get constructed.
  union {
    Plan plans[kPlansInLaunch];
  };
};

// The end of the parts, from `first` on, that share its layout. ORs their addresses into
// `combined`.
inline const Part* end_of_group(const Concatenation& op, const Part* first,
                                std::array<uintptr_t, 2>& combined) {
  const Part* part = first;
  for (; part != op.parts + op.count && part->layout == first->layout; ++part) {
    combined[0] |= address_of(part->target);
    combined[1] |= address_of(part->source);
  }
  return part;
}

// Whether a part can be planned as one piece.
inline bool is_plain(const Layout<2>& layout) {
  return is_one_piece(layout, {kMaxSlotDims, kPieceLimits.elements});
}

// Nothing if the parts are better copied one by one, or do not fit a launch.
std::optional<Status> try_interleave(const Concatenation& op, Stream stream);

}  // namespace tchk::kernels
