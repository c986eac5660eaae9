// The load and the store of one slot of a row. They are apart so that several loads can overlap.
#pragma once

#include "cuda/core/launch.cuh"
#include "cuda/index/row_plan.h"
#include "cuda/index/tuning.h"

namespace tchk::kernels {

// The addresses of one row in the target and the source.
struct alignas(16) RowAddresses {
  template <class T>
  __device__ __forceinline__ T* as(int operand) const {
    return static_cast<T*>(__cvta_global_to_generic(of[operand]));
  }

  uintptr_t of[RowTensors::kOperands];
};

// What is the same for every row of a move.
struct RowMove {
  explicit RowMove(const RowTensors& tensors)
      : slots(tensors),
        first{{address_of(tensors.target), address_of(tensors.source)}},
        width(tensors.width),
        flip(tensors.flip) {}

  // The offsets count elements.
  __device__ __forceinline__ RowAddresses row_at(int64_t target, int64_t source) const {
    return {{first.of[0] + target * width, first.of[1] + source * width}};
  }
  __device__ __forceinline__ bool has_source() const { return first.of[RowTensors::kSource] != 0; }

  RowSlots slots;
  RowAddresses first;
  int width;
  Pattern flip;
};

template <class T>
class UnitSlot {
 public:
  static constexpr int kAtOnce = tuning::kUnitSlotsAtOnce;

  __device__ __forceinline__ void load(const RowMove& move, const RowAddresses& row,
                                       uint32_t slot) {
    const RowSlots& slots = move.slots;
    const RowSlots::Place place = slots.locate<sizeof(T), false>(slot, row.of);
    if (place.start < 0 || place.start >= slots.run_length) return;
    const auto at = [&](int i) {
      return row.as<T>(i) + (place.offsets[i] + place.start * slots.strides[i]);
    };
    target_ = at(RowTensors::kTarget);
    if (move.has_source()) value_ = *at(RowTensors::kSource);
  }

  // Does nothing unless `load` found the slot in its row.
  __device__ __forceinline__ void store(const RowMove& move) const {
    if (target_) *target_ = value_ ^ from_pattern<T>(move.flip);
  }

 private:
  T* target_ = nullptr;
  T value_ = {};
};

template <class T>
class VectorSlot {
 public:
  static constexpr int kAtOnce = tuning::kVectorSlotsAtOnce;

  __device__ __forceinline__ void load(const RowMove& move, const RowAddresses& row,
                                       uint32_t slot) {
    const RowSlots& slots = move.slots;
    const RowSlots::Place place = slots.locate<sizeof(T), true>(slot, row.of);
    const int start = place.start;
    const auto run = [&](int i) { return row.as<T>(i) + place.offsets[i]; };
    inside_ = Vector::within(start, slots.run_length);
    target_ = run(RowTensors::kTarget) + start;
    if (inside_ == 0 || !move.has_source()) return;

    const uint32_t stride = slots.strides[RowTensors::kSource];
    const T* source = run(RowTensors::kSource) + int64_t{start} * stride;
    if (stride == 1 && inside_ == Vector::kAll && Vector::is_aligned(source)) {
      value_ = Vector::load_aligned(source);
    } else if (stride == 1 && sizeof(T) < 4 && start >= 4 &&
               start + kCount + 4 <= slots.run_length) {
      value_ = Vector::load_shifted(source);
    } else if (stride == 0) {
      value_ = Vector::repeat(*source);
    } else {
      value_ = Vector::load_strided(source, stride, inside_);
    }
  }

  __device__ __forceinline__ void store(const RowMove& move) {
    value_.flip(move.flip);
    value_.store_only(target_, inside_);
  }

 private:
  using Vector = Vector<T>;
  static constexpr int kCount = kVectorBytes / sizeof(T);

  T* target_ = nullptr;
  uint32_t inside_ = 0;
  Vector value_ = {};
};

// Calls `visit` with a slot of the type that `slots` was planned for.
template <class Visit>
Status with_slot(const RowSlots& slots, const Visit& visit) {
  return with_bits(slots.unit, [&](auto bits) {
    using T = decltype(bits);
    if constexpr (sizeof(T) <= 4) {
      if (slots.is_vectorized) return visit(VectorSlot<T>());
    }
    return visit(UnitSlot<T>());
  });
}

}  // namespace tchk::kernels
