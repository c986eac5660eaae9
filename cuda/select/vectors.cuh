// The select kernels for targets with long consecutive runs, which they write 16 bytes at a time.
//
// A thread first loads the mask for all its vectors, and keeps it as a bit for each element. It
// then loads only the vectors of each input that those bits pick from, and blends them in
// registers.
#pragma once

#include "cuda/core/launch.cuh"
#include "cuda/select/select.h"
#include "cuda/select/tiling.h"
#include "cuda/select/tuning.h"

namespace tchk::kernels::vectorized {

constexpr int kThreads = tuning::kSelectThreads;
constexpr int kBatch = tuning::kSelectBatch;

using SelectShare = RunShare<Select::kOperands>;

struct VectorParams {
  VectorParams(const SelectOperands& operands, const SelectLayout& layout, int width,
               TileShape shape)
      : operands(operands),
        granule_lanes(shape.granule_lanes),
        tiling(layout, operands.target, width, shape) {
    for (int i = 0; i < Select::kOperands; ++i) {
      strides[i] = static_cast<uint32_t>(layout[0].strides[i]);
    }
  }

  SelectOperands operands;
  // Each operand's stride along a run.
  uint32_t strides[Select::kOperands];
  int granule_lanes;
  RunTiling<Select::kOperands> tiling;
};

// Loads the wanted ones among a thread's vectors `first_vector` onward. The way of loading is the
// same for all of them, so it is chosen outside the loops and the loads overlap.
template <class T, int Count, int Vectors, class Wanted>
__device__ __forceinline__ void load_vectors(const T* run, uint32_t stride,
                                             const SelectShare& share, int first_vector,
                                             const Wanted& wanted,
                                             Vector<T, Count> (&loaded)[Vectors]) {
  using Vec = Vector<T, Count>;
  const auto each_wanted = [&](const auto& load) {
#pragma unroll
    for (int k = 0; k < Vectors; ++k) {
      loaded[k] = {};
      if (wanted(k)) loaded[k] = load(share.vector_start(first_vector + k));
    }
  };
  if (stride == 1 && Vec::is_aligned(run + share.first)) {
    each_wanted([&](int start) { return Vec::load_aligned(run + start); });
  } else if (stride == 0) {
    const Vec repeated = Vec::repeat(share.length > 0 ? *run : T{});
    each_wanted([&](int) { return repeated; });
  } else if (sizeof(T) < 4 && Count >= 4 && stride == 1 && share.vector_start(first_vector) >= 4 &&
             share.vector_start(first_vector + Vectors - 1) + Count + 4 <= share.length) {
    each_wanted([&](int start) { return Vec::load_shifted(run + start); });
  } else {
    each_wanted([&](int start) { return Vec::load_strided(run + start * stride, stride); });
  }
}

template <class T, class Wanted>
__device__ __forceinline__ void load_input(const VectorParams& params, Select::Operand operand,
                                           const TensorOrConstant& input, const SelectShare& share,
                                           int first_vector, const Wanted& wanted,
                                           Vector<T> (&loaded)[kBatch]) {
  if (input.data == nullptr) {
#pragma unroll
    for (int k = 0; k < kBatch; ++k) loaded[k] = Vector<T>::of(input.constant);
  } else {
    load_vectors(static_cast<const T*>(input.data) + share.offsets[operand],
                 params.strides[operand], share, first_vector, wanted, loaded);
  }
}

// One bit for each element of a thread's vectors. Vectors outside the run select nothing.
template <class T, int Vectors>
class Choices {
 public:
  static constexpr int kPerVector = kVectorBytes / sizeof(T);
  static constexpr uint32_t kAll = Vector<T>::kAll;

  __device__ __forceinline__ Choices(const VectorParams& params, const SelectShare& share) {
    const auto in_run = [&](int k) { return share.has_vector(k); };
    if (params.operands.mask == nullptr) {
#pragma unroll
      for (int k = 0; k < Vectors; ++k) bits_ |= Word{in_run(k) ? kAll : 0} << k * kPerVector;
      return;
    }
    using Bytes = Vector<uint8_t, kPerVector>;
    const uint8_t* run = params.operands.mask + share.offsets[Select::kMask];
    Bytes bytes[Vectors];
    // The usual case, spelled out: a sparse update is bound by the instructions spent here.
    if (params.strides[Select::kMask] == 1 && Bytes::is_aligned(run + share.first) && in_run(0) &&
        in_run(Vectors - 1)) {
#pragma unroll
      for (int k = 0; k < Vectors; ++k) bytes[k] = Bytes::load_aligned(run + share.vector_start(k));
    } else {
      load_vectors(run, params.strides[Select::kMask], share, 0, in_run, bytes);
    }
#pragma unroll
    for (int k = 0; k < Vectors; ++k) bits_ |= Word{bytes[k].nonzero_bits()} << k * kPerVector;
  }

  __device__ __forceinline__ uint32_t operator[](int k) const {
    return static_cast<uint32_t>(bits_ >> k * kPerVector) & kAll;
  }

  // Whether the warp selects few elements, and none in clusters that a whole store would serve.
  __device__ __forceinline__ bool warp_is_sparse() const {
    constexpr int kMax = Vectors * kWarpSize / tuning::kSparseVectors;
    const bool has_cluster = kPerVector >= 4 && (bits_ & bits_ >> 1 & bits_ >> 2 & bits_ >> 3) != 0;
    return warp_sum(has_cluster ? kMax + 1 : __popcll(bits_)) <= kMax;
  }

  // Calls `visit` with the place in its run of each selected element.
  template <class Visit>
  __device__ __forceinline__ void for_each(const SelectShare& share, const Visit& visit) const {
#pragma unroll 1
    for (Word rest = bits_; rest != 0; rest &= rest - 1) {
      const uint32_t bit = (sizeof(Word) == 8 ? __ffsll(rest) : __ffs(rest)) - 1;
      visit(share.vector_start(bit / kPerVector) + bit % kPerVector);
    }
  }

  __device__ __forceinline__ void next_batch() {
    if constexpr (Vectors > kBatch) bits_ >>= kBatch * kPerVector;
  }

 private:
  using Word = std::conditional_t<(Vectors * kPerVector > 32), uint64_t, uint32_t>;
  Word bits_ = 0;
};

template <class T>
__device__ __forceinline__ T read_input(const TensorOrConstant& input, uint32_t offset) {
  return input.data ? static_cast<const T*>(input.data)[offset] : from_pattern<T>(input.constant);
}

template <class T>
__device__ __forceinline__ T read_selected(const SelectOperands& operands, uint32_t offset) {
  return read_input<T>(operands.selected, offset) ^ from_pattern<T>(operands.sign_flip);
}

// The elements before a run's first whole vector and after its last.
template <class T, bool InPlace>
__device__ __forceinline__ void select_edges(const VectorParams& params, const SelectShare& share) {
  const SelectOperands& operands = params.operands;
#pragma unroll 1
  for (int i = share.first_edge; i < share.edges; i += share.lanes) {
    const auto at = [&](int operand) {
      return share.offsets[operand] + share.edge(i) * params.strides[operand];
    };
    T* target = static_cast<T*>(operands.target) + at(Select::kTarget);
    if (operands.mask == nullptr || operands.mask[at(Select::kMask)] != 0) {
      *target = read_selected<T>(operands, at(Select::kSelected));
    } else if constexpr (!InPlace) {
      *target = read_input<T>(operands.otherwise, at(Select::kOtherwise));
    }
  }
}

// Writes every element of the target.
template <class T>
__global__ void __launch_bounds__(kThreads, 1024 / kThreads)
    select_vectors(const __grid_constant__ VectorParams params) {
  const SelectOperands& operands = params.operands;
  const auto share = params.tiling.share(blockIdx.x * kThreads + threadIdx.x, sizeof(T));
  const Choices<T, kBatch> chosen(params, share);

  Vector<T> selected[kBatch], result[kBatch];
  load_input(
      params, Select::kSelected, operands.selected, share, 0, [&](int k) { return chosen[k] != 0; },
      selected);
  load_input(
      params, Select::kOtherwise, operands.otherwise, share, 0,
      [&](int k) { return share.has_vector(k) && chosen[k] != chosen.kAll; }, result);

  T* run = static_cast<T*>(operands.target) + share.offsets[Select::kTarget];
#pragma unroll
  for (int k = 0; k < kBatch; ++k) {
    selected[k].flip(operands.sign_flip);
    result[k].take(selected[k], chosen[k]);
    if (share.has_vector(k)) result[k].store_aligned(run + share.vector_start(k));
  }
  select_edges<T, false>(params, share);
}

// Skips each granule in which nothing is selected, stores each in which all is, and reads, blends
// and writes back the others. Writing part of a granule would be slower than any of the three.
template <class T, int Vectors>
__device__ __forceinline__ void update_granules(const VectorParams& params,
                                                const SelectShare& share,
                                                Choices<T, Vectors> chosen) {
  const SelectOperands& operands = params.operands;
  T* run = static_cast<T*>(operands.target) + share.offsets[Select::kTarget];
#pragma unroll 1
  for (int first = 0; first < Vectors; first += kBatch, chosen.next_batch()) {
    // Bit k: the granule that holds vector k selects something. Bit kBatch + k: it keeps something.
    // Each lane sets the bits for its own vectors, and the lanes of a granule then pool them.
    uint32_t granules = 0;
#pragma unroll
    for (int k = 0; k < kBatch; ++k) {
      granules |= uint32_t{chosen[k] != 0} << k | uint32_t{chosen[k] != chosen.kAll}
                                                      << (kBatch + k);
    }
    granules |= __shfl_xor_sync(kAllLanes, granules, 1);
    if (params.granule_lanes > 2) granules |= __shfl_xor_sync(kAllLanes, granules, 2);
    if (granules % (1 << kBatch) == 0) continue;
    const auto writes = [&](int k) { return (granules >> k & 1) && share.has_vector(first + k); };

    Vector<T> selected[kBatch], result[kBatch] = {};
#pragma unroll
    for (int k = 0; k < kBatch; ++k) {
      if (writes(k) && (granules >> (kBatch + k) & 1)) {
        result[k] = Vector<T>::load_aligned(run + share.vector_start(first + k));
      }
    }
    load_input(
        params, Select::kSelected, operands.selected, share, first,
        [&](int k) { return chosen[k] != 0; }, selected);
#pragma unroll
    for (int k = 0; k < kBatch; ++k) selected[k].flip(operands.sign_flip);
    // Masks are often solid for long stretches, and blending narrow elements takes many
    // instructions.
    if (granules >> kBatch == 0) {
#pragma unroll
      for (int k = 0; k < kBatch; ++k) {
        selected[k].store_aligned(run + share.vector_start(first + k));
      }
      continue;
    }
#pragma unroll
    for (int k = 0; k < kBatch; ++k) {
      result[k].take(selected[k], chosen[k]);
      if (writes(k)) result[k].store_aligned(run + share.vector_start(first + k));
    }
  }
}

// In place. Each warp chooses between single stores and whole granules by how much it selects.
template <class T, int Vectors>
__global__ void __launch_bounds__(kThreads, 1024 / kThreads)
    select_vectors_in_place(const __grid_constant__ VectorParams params) {
  const auto share = params.tiling.share(blockIdx.x * kThreads + threadIdx.x, sizeof(T));
  const Choices<T, Vectors> chosen(params, share);
  if (chosen.warp_is_sparse()) {
    chosen.for_each(share, [&](uint32_t element) {
      const uint32_t from =
          share.offsets[Select::kSelected] + element * params.strides[Select::kSelected];
      static_cast<T*>(params.operands.target)[share.offsets[Select::kTarget] + element] =
          read_selected<T>(params.operands, from);
    });
  } else {
    update_granules(params, share, chosen);
  }
  select_edges<T, true>(params, share);
}

// In place, and with no write to an element that is not selected.
template <class T>
__global__ void __launch_bounds__(kThreads, 1024 / kThreads)
    store_selected_vectors(const __grid_constant__ VectorParams params) {
  const SelectOperands& operands = params.operands;
  const auto share = params.tiling.share(blockIdx.x * kThreads + threadIdx.x, sizeof(T));
  const Choices<T, kBatch> chosen(params, share);
  Vector<T> selected[kBatch];
  load_input(
      params, Select::kSelected, operands.selected, share, 0, [&](int k) { return chosen[k] != 0; },
      selected);
  T* run = static_cast<T*>(operands.target) + share.offsets[Select::kTarget];
#pragma unroll
  for (int k = 0; k < kBatch; ++k) {
    selected[k].flip(operands.sign_flip);
    selected[k].store_only(run + share.vector_start(k), chosen[k]);
  }
  select_edges<T, true>(params, share);
}

}  // namespace tchk::kernels::vectorized
