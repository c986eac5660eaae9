// The load and the store of one slot of a row. They are apart so that several loads can overlap.
#pragma once

#include "cuda/core/chunk.cuh"
#include "cuda/index/row_plan.h"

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
class ChunkSlot {
 public:
  static constexpr int kAtOnce = tuning::kChunkSlotsAtOnce;

  __device__ __forceinline__ void load(const RowMove& move, const RowAddresses& row,
                                       uint32_t slot) {
    const RowSlots& slots = move.slots;
    const RowSlots::Place place = slots.locate<sizeof(T), true>(slot, row.of);
    const int start = place.start;
    const auto run = [&](int i) { return row.as<T>(i) + place.offsets[i]; };
    inside_ = Chunk::within(start, slots.run_length);
    target_ = run(RowTensors::kTarget) + start;
    if (inside_ == 0 || !move.has_source()) return;

    const uint32_t stride = slots.strides[RowTensors::kSource];
    const T* source = run(RowTensors::kSource) + int64_t{start} * stride;
    if (stride == 1 && inside_ == Chunk::kAll && Chunk::is_aligned(source)) {
      value_ = Chunk::load_aligned(source);
    } else if (stride == 1 && sizeof(T) < 4 && start >= 4 &&
               start + kCount + 4 <= slots.run_length) {
      value_ = Chunk::load_shifted(source);
    } else if (stride == 0) {
      value_ = Chunk::repeat(*source);
    } else {
      value_ = Chunk::load_strided(source, stride, inside_);
    }
  }

  __device__ __forceinline__ void store(const RowMove& move) {
    value_.flip(move.flip);
    value_.store_only(target_, inside_);
  }

 private:
  using Chunk = Packed<T>;
  static constexpr int kCount = kChunkBytes / sizeof(T);

  T* target_ = nullptr;
  uint32_t inside_ = 0;
  Chunk value_ = {};
};

// A chunk of a row, or of the free row beside it in the same host line. The host takes a whole line
// sooner than a part of one. The row's marks are in the low bits of its source address.
class LineSlot {
 public:
  __device__ __forceinline__ void load(const RowMove& move, const RowAddresses& row,
                                       uint32_t slot) {
    constexpr int kSource = RowTensors::kSource;
    const int marks = row.of[kSource] % kChunkBytes, length = move.slots.run_length;
    const int at = move.slots.locate<kChunkBytes, false>(slot, row.of).start;
    uint4* target = row.as<uint4>(RowTensors::kTarget) + at;
    if (at >= 0 && at < length) {
      const RowAddresses unmarked = {{0, row.of[kSource] - marks}};
      target_ = target;
      value_ = unmarked.as<uint4>(kSource)[int64_t{at} * move.slots.strides[kSource]] ^
               from_pattern<uint4>(move.flip);
      return;
    }
    const int line_start =
        at - static_cast<int>(address_of(target) / kChunkBytes % kHostLineChunks);
    if (line_start + kHostLineChunks <= 0 || line_start >= length) return;
    if (marks & (at < 0 ? TrustedPairs::kIsFreeBefore : TrustedPairs::kIsFreeAfter)) {
      value_ = __ldcv(target_ = target);
    }
  }

  __device__ __forceinline__ void store(const RowMove&) const {
    if (target_) *target_ = value_;
  }

 private:
  uint4* target_ = nullptr;
  uint4 value_ = {};
};

// Calls `visit` with a slot of the type that `slots` was planned for.
template <class Visit>
Status with_slot(const RowSlots& slots, const Visit& visit) {
  return with_bits(slots.unit, [&](auto bits) {
    using T = decltype(bits);
    if constexpr (sizeof(T) <= 4) {
      if (slots.is_chunked) return visit(ChunkSlot<T>());
    }
    return visit(UnitSlot<T>());
  });
}

}  // namespace tchk::kernels
