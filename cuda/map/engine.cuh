// The four kernels that apply a function to every element, and the choice among them.
//
// A function derives from the Signature of its operands' bits. It is called with `read`, and
// returns a Vector of results. `read(i, T{})` gives the same elements of input i.
#pragma once

#include "cuda/core/launch.cuh"
#include "cuda/core/shared_tile.cuh"
#include "cuda/map/transpose.h"
#include "cuda/map/tuning.h"

namespace tchk::kernels {

constexpr int kMapThreads = tuning::kMapThreads;

template <class T, class... Inputs>
struct Signature {
  using Target = T;
  static constexpr int kOperands = 1 + sizeof...(Inputs);
  static constexpr std::array<int, kOperands> kWidths = {sizeof(T), sizeof(Inputs)...};
  static constexpr int kSlotElements = kVectorBytes / std::max({sizeof(T), sizeof(Inputs)...});
  // With a narrow target, one slot leaves a thread too few bytes in flight. Dense maps take two.
  static constexpr int kDenseElements =
      kSlotElements * (kSlotElements * sizeof(T) < kVectorBytes ? 2 : 1);
};

template <class T>
struct Move : Signature<T, T> {
  template <class Read>
  __device__ __forceinline__ auto operator()(const Read& read) const {
    return read(0, T{});
  }
};

template <int N>
struct Pointers {
  void* target;
  const void* inputs[N - 1];
};

// Reads `Count` consecutive elements from `offset` on, of an input whose last is at `reach`.
template <int Count, class T>
__device__ __forceinline__ Vector<T, Count> read_consecutive(const T* input, uint32_t offset,
                                                             uint32_t reach) {
  using Vec = Vector<T, Count>;
  const T* first = input + offset;
  if (Count == 1 || Vec::is_aligned(first)) return Vec::load_aligned(first);
  const auto has_margins = [&](uint32_t bytes) {
    return offset >= bytes / sizeof(T) && offset + Count + bytes / sizeof(T) <= reach;
  };
  if constexpr (Vec::kBytes > kVectorBytes) {
    if (has_margins(kVectorBytes)) return Vec::load_shifted_vectors(first);
  } else if constexpr (sizeof(T) < 4 && Vec::kBytes >= 8) {
    if (has_margins(4)) return Vec::load_shifted(first);
  }
  return Vec::load_strided(first, 1);
}

// Reads the elements from `position` on for which `present` has a bit.
template <int Count, class T>
__device__ __forceinline__ Vector<T, Count> read_slot(const T* input, const InputPlan& plan,
                                                      uint32_t position, uint32_t present) {
  using Vec = Vector<T, Count>;
  // Absent elements are read too if the row has them, which is far quicker than leaving them out.
  const bool is_in_one_row = static_cast<int>(position) >= 0 && plan.is_in_one_row(position, Count);
  // A warp that took both ways would wait for memory twice.
  if (Count > 1 && !__all_sync(__activemask(), is_in_one_row)) {
    // A few at a time, because the registers that this takes would slow the usual way too.
    constexpr int kAtOnce = std::min(Count, 4);
    T elements[Count];
#pragma unroll
    for (int first = 0; first < Count; first += kAtOnce) {
      uint32_t offsets[kAtOnce];
      plan.locate(position + first, offsets);
#pragma unroll
      for (int k = 0; k < kAtOnce; ++k) {
        elements[first + k] = present >> (first + k) & 1 ? input[offsets[k]] : T{};
      }
    }
    return Vec::generate([&](int k) { return elements[k]; });
  }
  uint32_t offset[1];
  plan.locate(position, offset);
  if (Count == 1 || plan.stride() == 1)
    return read_consecutive<Count>(input, offset[0], plan.reach());
  if (plan.stride() == 0) return Vec::repeat(input[offset[0]]);
  return Vec::load_strided(input + offset[0], plan.stride());
}

// Computes and stores one slot. `read(i, T{}, present)` gives its elements of input i.
template <int Count, class F, class Read>
__device__ __forceinline__ void write_slot(const F& f, typename F::Target* target, const Slot& slot,
                                           const Read& read) {
  using Vec = Vector<typename F::Target, Count>;
  const uint32_t present = Vec::within(slot.start, slot.length);
  if (present == 0) return;
  const Vec results = f([&](int i, auto type) { return read(i, type, present); });
  results.store_only(target + slot.offset, present);
}

template <class F, int N>
__device__ __forceinline__ void map_block(const F& f, const Pointers<N>& pointers,
                                          const DensePlan& plan, uint32_t block) {
  constexpr int kCount = F::kDenseElements;
  auto* target = static_cast<typename F::Target*>(pointers.target);
  const Slot slot = Slot::of<kCount>(target, 0, 0, plan.numel, block * kMapThreads + threadIdx.x);
  write_slot<kCount>(f, target, slot, [&](int i, auto type, uint32_t present) {
    using Vec = Vector<decltype(type), kCount>;
    const auto* input = static_cast<const decltype(type)*>(pointers.inputs[i]);
    return present == Vec::kAll ? read_consecutive<kCount>(input, slot.offset, plan.numel - 1)
                                : Vec::load_strided(input + slot.offset, 1, present);
  });
}

template <class F, int N>
__device__ __forceinline__ void map_block(const F& f, const Pointers<N>& pointers,
                                          const SlotPlan<N>& plan, uint32_t block) {
  constexpr int kCount = F::kSlotElements;
  const uint32_t number = block * kMapThreads + threadIdx.x;
  if (number >= plan.slots()) return;
  auto* target = static_cast<typename F::Target*>(pointers.target);
  const Slot slot = plan.template slot<kCount>(target, number);
  write_slot<kCount>(f, target, slot, [&](int i, auto type, uint32_t present) {
    const auto* input = static_cast<const decltype(type)*>(pointers.inputs[i]);
    return read_slot<kCount>(input, plan.inputs.of[i], slot.position, present);
  });
}

template <class F, int N>
__device__ __forceinline__ void map_block(const F& f, const Pointers<N>& pointers,
                                          const TransposePlan<N>& plan, uint32_t block) {
  constexpr int kCount = F::kSlotElements;
  const int transposed = N == 2 ? 0 : plan.input();
  const auto* bytes = static_cast<const char*>(pointers.inputs[transposed]);
  const Tile tile = plan.template tile<kCount>(bytes, block);
#pragma unroll 1
  for (uint32_t number = threadIdx.x; number < plan.fetches(tile); number += kMapThreads) {
    const Fetch fetch = plan.fetch(tile, number);
    if (fetch.is_needed)
      start_fetch(fetch.shared_byte, bytes, fetch.input_byte, plan.input_bytes());
  }
  finish_fetches();

  auto* target = static_cast<typename F::Target*>(pointers.target);
#pragma unroll 1
  for (uint32_t number = threadIdx.x; number < plan.slots(tile); number += kMapThreads) {
    uint32_t places[kCount];
    const Slot slot = plan.slot(target, tile, number, places);
    write_slot<kCount>(f, target, slot, [&](int i, auto type, uint32_t present) {
      using T = decltype(type);
      if (i != transposed) {
        const T* input = static_cast<const T*>(pointers.inputs[i]);
        return read_slot<kCount>(input, plan.inputs.of[i], slot.position, present);
      }
      return Vector<T, kCount>::generate(
          [&](int k) { return *reinterpret_cast<const T*>(shared_tile() + places[k]); });
    });
  }
}

// As many as aten takes. A deeper layout would be cut into pieces.
constexpr int kMaxElementDims = 25;

// For what the others do not suit, such as a target with short runs or a deep layout.
template <int N, int MaxDims>
struct ElementPlan {
  static constexpr int kCount = tuning::kMapElementsPerThread;

  explicit ElementPlan(const Layout<N>& layout) : numel(layout.numel()), indexer(layout) {}
  unsigned blocks() const { return blocks_for(numel, kCount * kMapThreads); }

  uint32_t numel;
  Indexer<uint32_t, N, MaxDims> indexer;
};

template <class F, int N, int MaxDims>
__device__ __forceinline__ void map_block(const F& f, const Pointers<N>& pointers,
                                          const ElementPlan<N, MaxDims>& plan, uint32_t block) {
  constexpr int kCount = ElementPlan<N, MaxDims>::kCount;
  const uint32_t first = block * kCount * kMapThreads + threadIdx.x;
  if (first >= plan.numel) return;
  uint32_t positions[kCount], offsets[kCount][N];
  spread_positions<kMapThreads>(first, plan.numel, positions);
  plan.indexer.locate(positions, offsets);
  const auto results = f([&](int i, auto type) {
    using T = decltype(type);
    return Vector<T, kCount>::generate(
        [&](int k) { return static_cast<const T*>(pointers.inputs[i])[offsets[k][1 + i]]; });
  });
#pragma unroll
  for (int k = 0; k < kCount; ++k) {
    static_cast<typename F::Target*>(pointers.target)[offsets[k][0]] = results[k];
  }
}

template <class F, class Plan>
__global__ void __launch_bounds__(kMapThreads)
    map_kernel(const __grid_constant__ F f, const __grid_constant__ Pointers<F::kOperands> pointers,
               const __grid_constant__ Plan plan) {
  map_block(f, pointers, plan, blockIdx.x);
}

template <class F, int N>
Status map_piece(const F& f, const MapPiece<N>& piece, Stream stream) {
  using Offsets = typename Layout<N>::Offsets;
  const auto launch = [&](const auto& plan, unsigned blocks, int shared_bytes = 0,
                          const Offsets& offsets = Offsets()) {
    const auto start = [&](int i) {
      return reinterpret_cast<void*>(piece.addresses[i] + offsets[i] * piece.widths[i]);
    };
    Pointers<N> pointers = {start(0), {}};
    for (int i = 1; i < N; ++i) pointers.inputs[i - 1] = start(i);
    map_kernel<<<blocks, kMapThreads, shared_bytes, stream>>>(f, pointers, plan);
    return launched();
  };
  const auto launch_elements = [&](const Layout<N>& layout, const Offsets& offsets) {
    const ElementPlan<N, kMaxElementDims> plan(layout);
    return launch(plan, plan.blocks(), 0, offsets);
  };
  if (DensePlan::suits(piece)) {
    const DensePlan plan = {static_cast<int>(piece.layout.numel())};
    const int lead = piece.addresses[0] / piece.widths[0] % F::kDenseElements;
    return launch(plan, blocks_for(lead + plan.numel, kMapThreads * F::kDenseElements));
  }
  if (piece.layout.ndim() <= kMaxSlotDims) {
    if (const auto transposed = TransposePlan<N>::find(piece)) {
      const TransposePlan<N> plan(piece, *transposed);
      return launch(plan, plan.tiles(), plan.shared_bytes());
    }
    if (const auto bands = piece.bands()) {
      return visit_in_bands(piece.layout, *bands, launch_elements);
    }
    if (SlotPlan<N>::suits(piece)) {
      const SlotPlan<N> plan(piece);
      return launch(plan, blocks_for(plan.slots(), kMapThreads));
    }
  }
  return launch_elements(piece.layout, {});
}

// `layout` is in the target's address order.
template <class F, int N>
Status map(const F& f, const Layout<N>& layout, const void* const (&operands)[N], Stream stream) {
  const auto visit = [&](const Layout<N>& cut, const typename Layout<N>::Offsets& offsets) {
    MapPiece<N> piece = {cut, F::kWidths, {}};
    for (int i = 0; i < N; ++i) {
      piece.addresses[i] = address_of(operands[i]) + offsets[i] * piece.widths[i];
    }
    return map_piece(f, piece, stream);
  };
  return for_each_piece(layout, {kMaxElementDims, kPieceLimits.elements}, visit);
}

}  // namespace tchk::kernels
