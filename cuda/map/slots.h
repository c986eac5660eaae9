// Shares a map among threads in slots, which are aligned on the target's address.
//
// A slot has as many elements as make a vector of the widest operand. Slots follow the target's
// runs and ignore the layout's rows, so a dense target is written in whole slots whatever its
// shape. Take f32 [3,5] plus a bias of [5], into a target that starts 8 bytes past a vector:
//
//   positions   (-2 -1) 0 1 | 2 3 4 5 | 6 7 8 9 | 10 11 12 13 | 14 (15 16 17)
//   bias                0 1 | 2 3 4 0 | 1 2 3 4 |  0  1  2  3 |  4
//
// Each input finds its own elements from their positions. The third and fourth slots lie within one
// of the bias's rows, and can be read at a stride. The others are located an element at a time.
#pragma once

#include <optional>

#include "cuda/core/bands.h"
#include "cuda/core/indexer.h"
#include "cuda/map/tuning.h"

namespace tchk::kernels {

// Plans are kernel arguments, and small ones launch sooner. Deeper layouts go element by element.
constexpr int kMaxSlotDims = 6;

// A piece of a map, in the target's address order. Operand 0 is the target.
template <int N>
struct MapPiece {
  const Layout<N>& layout;
  std::array<int, N> widths;
  // Plans use only the alignment of these, so ORing several gives a plan that suits them all. It is
  // 0 for an input that is not read.
  std::array<uintptr_t, N> addresses;

  int slot_elements() const {
    return kVectorBytes / *std::max_element(widths.begin(), widths.end());
  }

  // Whether one thread can read a slot's elements sooner than a thread for each could.
  bool reads_well_in_slots() const {
    if (layout.ndim() == 0 || slot_elements() <= tuning::kMapElementsPerThread) return true;
    for (int i = 1; i < N; ++i) {
      const int64_t stride = layout[0].strides[i];
      if (stride <= 1) continue;
      if (layout.numel() < tuning::kMinElementsToGatherInSlots) return false;
      // Within a shorter row, the next slot comes back to the same sectors.
      if (stride * widths[i] >= tuning::kFarApartBytes && layout[0].size >= slot_elements())
        return false;
    }
    return true;
  }

  std::optional<Bands> bands() const {
    for (int i = 1; i < N; ++i) {
      const auto bytes_apart = [&](int d) { return layout[d].strides[i] * widths[i]; };
      if (const auto found = find_bands(layout, bytes_apart)) return found;
    }
    return {};
  }

  // The most elements by which a stretch of the target that starts a dimension from `first_dim` on
  // can lie past a multiple of this many slots.
  int max_lead(int first_dim, int slots = 1) const {
    const uint64_t combined = addresses[0] / widths[0] | layout.stride_bits(0, first_dim);
    return slots * slot_elements() - alignment_of(combined, slots * slot_elements());
  }
};

// The widest element, up to a vector, that a copy can be regrouped into.
inline int widest_unit(const Layout<2>& layout, int width, uintptr_t combined_addresses) {
  if (layout.ndim() == 0 || layout[0].strides[0] != 1 || layout[0].strides[1] != 1) return width;
  const uint64_t combined = layout[0].size | layout.stride_bits(0) | layout.stride_bits(1);
  return widest_access(combined * width | combined_addresses);
}

struct Slot {
  // The slot that is `index` slots into a stretch of `length` consecutive elements of the target.
  // `offset` and `position` are those of the stretch's first element. Counting starts at the last
  // address before it that is a multiple of `Origin` slots.
  template <int Count, int Origin = 1, class T>
  static TCHK_HOST_DEVICE Slot of(const T* target, int offset, int position, int length,
                                  int index) {
    const auto misplaced = static_cast<uint32_t>(address_of(target) / sizeof(T));
    const int start = index * Count - static_cast<int>((misplaced + offset) % (Origin * Count));
    return {offset + start, position + start, start, length};
  }

  // These three are of the slot's first element, which may lie before the stretch.
  int offset;
  int position;
  int start;
  int length;
};

// Finds the elements of one input from their positions.
class InputPlan {
 public:
  InputPlan() = default;
  explicit InputPlan(const Layout<1>& layout)
      : rows_(layout, /*first_dim=*/1),
        length_(layout.ndim() > 0 ? layout[0].size : 1),
        stride_(layout.ndim() > 0 ? layout[0].strides[0] : 0),
        reach_(layout.reach(0)) {}

  // Between the elements of a row.
  TCHK_HOST_DEVICE uint32_t stride() const { return stride_; }
  // The offset of the last element.
  TCHK_HOST_DEVICE uint32_t reach() const { return reach_; }

  TCHK_HOST_DEVICE bool is_in_one_row(uint32_t position, uint32_t count) const {
    return length_.remainder(position) + count <= length_.divisor();
  }

  // Of `Count` positions in a row from this one. Those outside the layout get any offset.
  template <int Count>
  TCHK_HOST_DEVICE void locate(uint32_t position, uint32_t (&offsets)[Count]) const {
    uint32_t rows[Count], starts[Count][1];
    TCHK_UNROLL
    for (int k = 0; k < Count; ++k) {
      rows[k] = position + k;
      offsets[k] = length_.divide(rows[k]) * stride_;
    }
    rows_.locate(rows, starts);
    TCHK_UNROLL
    for (int k = 0; k < Count; ++k) offsets[k] += starts[k][0];
  }

 private:
  Indexer<uint32_t, 1, kMaxSlotDims - 1> rows_;
  Divider<uint32_t> length_;
  uint32_t stride_ = 0;
  uint32_t reach_ = 0;
};

template <int N>
struct InputPlans {
  explicit InputPlans(const Layout<N>& layout) {
    for (int i = 1; i < N; ++i) of[i - 1] = InputPlan(layout.of_operand(i));
  }

  InputPlan of[N - 1];
};

// For operands that are all consecutive. A small kernel spends most of its time
// fetching its arguments, and this plan has next to none.
struct DensePlan {
  template <int N>
  static bool suits(const MapPiece<N>& piece) {
    for (int i = 0; i < N; ++i) {
      const bool is_constant = piece.addresses[i] == 0;
      if (!is_constant && !piece.layout.is_consecutive(i)) return false;
    }
    return true;
  }

  int numel;
};

// A thread for each slot.
template <int N>
class SlotPlan {
 public:
  // Most slots have to be whole, because the others take a store for each element.
  static bool suits(const MapPiece<N>& piece) {
    const Layout<N>& layout = piece.layout;
    if (!piece.reads_well_in_slots()) return false;
    const int64_t run = layout.run_length(0);
    if (run == layout.numel() || run * piece.widths[0] >= tuning::kMinRaggedSlotRunBytes) {
      return true;
    }
    return run % piece.slot_elements() == 0 && piece.max_lead(dims_in_run(layout)) == 0;
  }

  explicit SlotPlan(const MapPiece<N>& piece)
      : inputs(piece.layout), run_length_(piece.layout.run_length(0)) {
    const int first_dim = dims_in_run(piece.layout);
    const int64_t slots = ceil_div(run_length_ + piece.max_lead(first_dim), piece.slot_elements());
    runs_ = decltype(runs_)(piece.layout.of_operand(0, first_dim));
    slots_in_run_ = Divider<uint32_t>(slots);
    slots_ = piece.layout.numel() / run_length_ * slots;
  }

  TCHK_HOST_DEVICE uint32_t slots() const { return slots_; }

  template <int Count, class T>
  TCHK_HOST_DEVICE Slot slot(const T* target, uint32_t number) const {
    const uint32_t index = slots_in_run_.divide(number);
    uint32_t offset[1];
    runs_.locate(number, offset);
    return Slot::of<Count>(target, offset[0], number * run_length_, run_length_, index);
  }

  InputPlans<N> inputs;

 private:
  static int dims_in_run(const Layout<N>& layout) {
    int dims = 0;
    for (int64_t run = layout.run_length(0); run > 1;) run /= layout[dims++].size;
    return dims;
  }

  Indexer<uint32_t, 1, kMaxSlotDims> runs_;
  Divider<uint32_t> slots_in_run_;
  uint32_t run_length_;
  uint32_t slots_;
};

}  // namespace tchk::kernels
