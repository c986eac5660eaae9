// A block's part of a table of variables, and a thread's part of that.
#pragma once

#include "cuda/core/launch.cuh"
#include "cuda/device/convert.cuh"
#include "cuda/optim/optim.h"
#include "cuda/optim/tuning.h"

namespace tchk::kernels {

// A slot is a vector of f32.
constexpr int kSlotElements = kVectorBytes / sizeof(float);

struct Tile {
  __device__ __forceinline__ Tile(const Table& table, uint32_t number) {
    for (uint32_t last = table.count - 1; entry < last;) {
      const uint32_t middle = (entry + last) / 2;
      number < __ldg(&table.variables[middle].end_tile) ? last = middle : entry = middle + 1;
    }
    variable = table.variables[entry];
    first = int64_t{number - variable.end_tile + tiles_of(variable.elements)} * tuning::kOptimTile;
    elements = min(variable.elements - first, int64_t{tuning::kOptimTile});
  }

  // Calls `visit` with the codec of the variable's dtype.
  template <class Visit>
  __device__ __forceinline__ auto with_codec(const Visit& visit) const {
    if (variable.dtype == Dtype::kF32) return visit(F32Codec());
    return kernels::with_codec<uint16_t>(variable.dtype, visit);
  }

  uint32_t entry = 0;
  Variable variable;
  int64_t first;
  int elements;
};

// Consecutive elements of one of a variable's tensors. Those past the end read as zero.
template <class Codec>
class Slot {
 public:
  Slot() = default;
  // `start` counts from the start of the tile.
  __device__ __forceinline__ Slot(void* tensor, const Tile& tile, int start)
      : first_(static_cast<Element*>(tensor) + tile.first + start),
        present_(Vec::within(start, tile.elements)),
        vec_(is_whole() ? Vec::load_aligned(first_) : Vec::load_strided(first_, 1, present_)) {}

  __device__ __forceinline__ float operator[](int i) const { return Codec::decode(vec_[i]); }

  // Sets element i to `value(i)`, rounded. False if no bit has changed.
  template <class Value>
  __device__ __forceinline__ bool assign(const Value& value) {
    const Vec next = Vec::generate([&](int i) { return Codec::encode(value(i)); });
    uint32_t changed = 0;
#pragma unroll
    for (int i = 0; i < Vec::kWords; ++i) changed |= next.words[i] ^ vec_.words[i];
    vec_ = next;
    return changed != 0;
  }

  __device__ __forceinline__ void store() const {
    if (is_whole()) return vec_.store_aligned(first_);
#pragma unroll
    for (int i = 0; i < kSlotElements; ++i) {
      if (present_ >> i & 1) first_[i] = vec_[i];
    }
  }

 private:
  using Element = decltype(Codec::encode(0.0f));
  using Vec = Vector<Element, kSlotElements>;

  // A view into a larger tensor, as a recurrent layer's weights are, may start anywhere.
  __device__ __forceinline__ bool is_whole() const {
    return present_ == Vec::kAll && Vec::is_aligned(first_);
  }

  Element* first_;
  uint32_t present_;
  Vec vec_;
};

}  // namespace tchk::kernels
