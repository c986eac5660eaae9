// The select kernel for a host operand that is consecutive where the others are not, as in a
// download of a few columns. PCIe needs whole host lines, so a thread takes one aligned vector of
// the host operand. It finds each element's place in the others singly, for which the GPU has time.
#pragma once

#include "cuda/core/indexer.h"
#include "cuda/core/launch.cuh"
#include "cuda/select/select.h"
#include "cuda/select/tuning.h"

namespace tchk::kernels::host_runs {

constexpr int kThreads = tuning::kHostRunThreads;

struct Params {
  // `piece` is in the address order of the host operand, which is the target or the selected one.
  Params(const SelectOperands& operands, const SelectLayout& piece, int width, int host)
      : operands(operands),
        indexer(piece),
        run_length(static_cast<int>(piece.run_length(host))),
        runs(static_cast<uint32_t>(piece.numel() / run_length)) {
    const int64_t bytes = int64_t{run_length} * width;
    const int origin = bytes >= tuning::kLineAlignedRunBytes ? kGpuLineBytes : kHostLineBytes;
    origin_mask = origin - 1;
    vectors = Divider<uint32_t>(round_up(origin - width + bytes, origin) / kVectorBytes);
  }

  int64_t threads() const { return int64_t{runs} * vectors.divisor(); }

  SelectOperands operands;
  PieceIndexer<Select::kOperands> indexer;
  int run_length;
  uint32_t runs;
  // A run's vectors begin at the GPU or host line that it starts in, so some lie outside it.
  Divider<uint32_t> vectors;
  uint32_t origin_mask;
};

// One thread's vector of the operand `Host`, and the matching elements of the operand `Other`.
template <class T, int Host, int Other>
struct Share {
  static constexpr int kCount = kVectorBytes / sizeof(T);

  __device__ __forceinline__ Share(const Params& params, const void* host) {
    uint32_t run = blockIdx.x * kThreads + threadIdx.x;
    const uint32_t vector = params.vectors.divide(run);
    const bool exists = run < params.runs;
    const uint32_t run_start = exists ? run * params.run_length : 0;
    uint32_t at[Select::kOperands];
    params.indexer.locate(run_start, at);
    const auto address = address_of(static_cast<const T*>(host) + at[Host]);
    const auto start =
        static_cast<int>(vector * kCount - (address & params.origin_mask) / sizeof(T));
    host_offset = static_cast<int>(at[Host]) + start;
    inside = exists ? Vector<T>::within(start, params.run_length) : 0;

    constexpr int kAtOnce = std::min(kCount, 4);
    const uint8_t* mask = params.operands.mask;
#pragma unroll
    for (int first = 0; first < kCount; first += kAtOnce) {
      uint32_t positions[kAtOnce], offsets[kAtOnce][Select::kOperands];
#pragma unroll
      for (int k = 0; k < kAtOnce; ++k) {
        positions[k] = inside >> (first + k) & 1 ? run_start + start + first + k : 0;
      }
      params.indexer.locate(positions, offsets);
#pragma unroll
      for (int k = 0; k < kAtOnce; ++k) {
        other_offsets[first + k] = offsets[k][Other];
        chosen |= uint32_t{mask == nullptr || mask[offsets[k][Select::kMask]] != 0} << (first + k);
      }
    }
    chosen &= inside;
  }

  int host_offset;
  uint32_t other_offsets[kCount];
  // A bit for each element that is in the run, and for each that is also selected.
  uint32_t inside;
  uint32_t chosen = 0;
};

template <class T>
__global__ void __launch_bounds__(kThreads) write_host(const __grid_constant__ Params params) {
  const SelectOperands& operands = params.operands;
  const Share<T, Select::kTarget, Select::kSelected> share(params, operands.target);
  const bool is_sparse = warp_sum(__popc(share.chosen)) <= tuning::kMaxSingleHostStores;
  const uint32_t lanes = __ballot_sync(kAllLanes, share.chosen != 0);
  const bool granule_selects =
      (lanes >> (lane_id() & -kHostLineVectors)) % (1 << kHostLineVectors) != 0;

  const auto* source = static_cast<const T*>(operands.selected.data);
  auto selected = Vector<T>::generate(
      [&](int i) { return share.chosen >> i & 1 ? source[share.other_offsets[i]] : T{}; });
  selected.flip(operands.sign_flip);
  T* vector = static_cast<T*>(operands.target) + share.host_offset;
  const bool blends = granule_selects && !is_sparse && share.inside == selected.kAll;
  Vector<T> result = {};
  if (blends && share.chosen != selected.kAll) result = Vector<T>::load_aligned(vector);
  result.take(selected, share.chosen);
  // One store for the whole host line: PCIe does not join up those of several branches.
  __syncwarp();
  result.store_only(vector, blends ? selected.kAll : share.chosen);
}

template <class T>
__global__ void __launch_bounds__(kThreads) read_host(const __grid_constant__ Params params) {
  const SelectOperands& operands = params.operands;
  const Share<T, Select::kSelected, Select::kTarget> share(params, operands.selected.data);
  if (share.chosen == 0) return;
  const T* vector = static_cast<const T*>(operands.selected.data) + share.host_offset;
  auto selected = share.inside == Vector<T>::kAll
                      ? Vector<T>::load_aligned(vector)
                      : Vector<T>::load_strided(vector, 1, share.chosen);
  selected.flip(operands.sign_flip);
#pragma unroll
  for (int i = 0; i < share.kCount; ++i) {
    if (share.chosen >> i & 1) {
      static_cast<T*>(operands.target)[share.other_offsets[i]] = selected[i];
    }
  }
}

}  // namespace tchk::kernels::host_runs
