// Clips the gradients and updates the weights, in one pass over each tensor.
#include "cuda/optim/rules.cuh"
#include "cuda/optim/tile.cuh"
#include "cuda/optim/tuning.h"

namespace tchk::kernels {
namespace {

using tuning::kStepThreads;

__device__ __forceinline__ bool is_skipped(const Clip& clip) {
  return clip.inverse_scale && !isfinite(*clip.norm);
}

class Clipper {
 public:
  __device__ __forceinline__ explicit Clipper(const Clip& clip) : clip_(clip) {
    if (clip.kind == ClipKind::kNorm) scale_ = clip.max / (*clip.norm + float{kNormEpsilon});
    if (!clip.inverse_scale) return;
    inverse_loss_scale_ = *clip.inverse_scale;
    clip_.max /= inverse_loss_scale_;
  }

  __device__ __forceinline__ float unscaled(float gradient) const {
    return __fmul_rn(gradient, inverse_loss_scale_);
  }

  // A norm of NaN clips nothing, as in tch.
  __device__ __forceinline__ bool is_idle() const {
    return clip_.kind != ClipKind::kValue && !(scale_ < 1);
  }

  // Writes only a slot that changes.
  template <class Codec>
  __device__ __forceinline__ void apply(Slot<Codec>& gradient) const {
    if (!is_idle() && gradient.assign([&](int i) { return clipped(gradient[i]); })) {
      gradient.store();
    }
  }

 private:
  __device__ __forceinline__ float clipped(float value) const {
    if (clip_.kind == ClipKind::kNorm) return __fmul_rn(value, scale_);
    return fabsf(value) > clip_.max ? copysignf(clip_.max, value) : value;
  }

  Clip clip_;
  float scale_ = 1, inverse_loss_scale_ = 1;
};

// Calls `visit` with the variable's codec and the start of each of this thread's slots.
template <class Visit>
__device__ __forceinline__ void for_each_slot(const Tile& tile, const Visit& visit) {
  tile.with_codec([&](auto codec) {
    constexpr int kStride = kStepThreads * kSlotElements;
#pragma unroll 1
    for (int start = threadIdx.x * kSlotElements; start < tile.elements; start += kStride) {
      visit(codec, start);
    }
  });
}

// The norm has just read the last tiles, so those are still in the cache.
__device__ __forceinline__ Tile tile_from_the_end(const Table& table) {
  return {table, gridDim.x - 1 - blockIdx.x};
}

__global__ void __launch_bounds__(kStepThreads) clip_tiles(Table table, Clip clip) {
  const Clipper clipper(clip);
  if (clipper.is_idle() || is_skipped(clip)) return;
  const Tile tile = tile_from_the_end(table);
  for_each_slot(tile, [&](auto codec, int start) {
    Slot<decltype(codec)> gradient(tile.variable.gradient, tile, start);
    clipper.apply(gradient);
  });
}

// A kernel of its own, because no block of the update may see a count before it has advanced.
__global__ void begin_steps(Table table, Rule rule, Clip clip, int64_t* total_steps,
                            Factors* factors) {
  if (is_skipped(clip)) return;
  const uint32_t entry = blockIdx.x * blockDim.x + threadIdx.x;
  if (entry == 0) ++*total_steps;
  if (entry < table.count) factors[entry] = begin_step(rule, table.variables[entry]);
}

template <class Update>
__global__ void __launch_bounds__(kStepThreads)
    update_tiles(Table table, Clip clip, Update update, const int64_t* total_steps,
                 const Factors* all_factors) {
  if (is_skipped(clip)) return;
  const Clipper clipper(clip);
  const Tile tile = tile_from_the_end(table);
  const Factors factors = all_factors[tile.entry];
  const uint32_t noise = static_cast<uint32_t>(*total_steps) * rounding::kPerStep +
                         static_cast<uint32_t>(tile.first) * rounding::kPerElement;
  for_each_slot(tile, [&](auto codec, int start) {
    Slot<decltype(codec)> weight(tile.variable.weight, tile, start);
    Slot<decltype(codec)> gradient(tile.variable.gradient, tile, start);
    Slot<F32Codec> buffers[kMaxBuffers];
#pragma unroll
    for (int b = 0; b < Update::kBuffers; ++b) buffers[b] = {tile.variable.buffers[b], tile, start};

    clipper.apply(gradient);
    float states[kSlotElements][kMaxBuffers];
    weight.assign([&](int i) {
#pragma unroll
      for (int b = 0; b < Update::kBuffers; ++b) states[i][b] = buffers[b][i];
      return storable(codec, update(weight[i], clipper.unscaled(gradient[i]), states[i], factors),
                      noise + (start + i) * rounding::kPerElement);
    });
    weight.store();
#pragma unroll
    for (int b = 0; b < Update::kBuffers; ++b) {
      buffers[b].assign([&](int i) { return states[i][b]; });
      buffers[b].store();
    }
  });
}

}  // namespace

Status clip_gradients(const Table& table, const Clip& clip, Stream stream) {
  clip_tiles<<<table.tiles, kStepThreads, 0, stream>>>(table, clip);
  return launched();
}

Status step(const Table& table, const Rule& rule, int buffers, const Clip& clip,
            int64_t* total_steps, Factors* factors, Stream stream) {
  begin_steps<<<blocks_for(table.count, kWarpSize), kWarpSize, 0, stream>>>(table, rule, clip,
                                                                            total_steps, factors);
  const auto launch = [&](auto update) {
    update_tiles<<<table.tiles, kStepThreads, 0, stream>>>(table, clip, update, total_steps,
                                                           factors);
    return launched();
  };
  if (rule.algorithm == Algorithm::kSgd) {
    return buffers == 0 ? launch(SgdUpdate<0>(rule)) : launch(SgdUpdate<1>(rule));
  }
  return rule.amsgrad ? launch(AdamUpdate<3>(rule)) : launch(AdamUpdate<2>(rule));
}

}  // namespace tchk::kernels
