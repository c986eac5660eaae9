#include "cuda/map/remap.h"

#include "cuda/core/chunk.cuh"

namespace tchk::kernels {
namespace {

constexpr int kThreads = tuning::kRemapThreads;

// A triangle's rows are cut, not shifted, so what it keeps of a chunk can be read as one.
template <class T, class Index>
__device__ __forceinline__ Packed<T> read_triangle(const T* source, const Pattern& fill,
                                                   const RemapPlan<Index>& plan, Index position) {
  using Run = Packed<T>;
  using Signed = typename RemapPlan<Index>::Signed;
  Run run = Run::of(fill);
  plan.template for_each_origin<1>(position, [&](int, const auto& origin) {
    const int margin = std::clamp<Signed>(origin.margin, -Run::kCount, +Run::kCount);
    const uint32_t kept =
        plan.keeps_row_ends() ? Run::within(margin, 2 * Run::kCount) : Run::within(0, margin + 1);
    const T* first = source + origin.offset;
    if (kept == 0) return;
    run.take(Run::is_aligned(first) ? Run::load_aligned(first) : Run::load_strided(first, 1, kept),
             kept);
  });
  return run;
}

template <class T, class Index>
__global__ void __launch_bounds__(kThreads)
    remap_chunks(T* target, const T* source, const Pattern fill,
                 const __grid_constant__ RemapPlan<Index> plan) {
  using Run = Packed<T>;
  const Index position = (Index{blockIdx.x} * kThreads + threadIdx.x) * Run::kCount;
  if (position >= plan.numel()) return;
  if (Run::kCount > 2 &&
      __all_sync(__activemask(), plan.is_run_of_triangle(position, Run::kCount))) {
    return read_triangle(source, fill, plan, position).store_aligned(target + position);
  }
  T elements[Run::kCount];
  plan.template for_each_origin<Run::kCount>(position, [&](int k, const auto& origin) {
    elements[k] = origin.margin >= 0 ? source[origin.offset] : from_pattern<T>(fill);
  });
  const int count = std::min<Index>(plan.numel() - position, +Run::kCount);
  Run::generate([&](int k) {
    return elements[k];
  }).store_only(target + position, Run::within(0, count));
}

}  // namespace

Status remap(void* target, const void* source, Remap op, int width, Stream stream) {
  return with_bits(op.widen(width, address_of(source)), [&](auto bits) {
    using T = decltype(bits);
    const auto launch = [&](const auto& plan) {
      const unsigned blocks = blocks_for(plan.numel(), kThreads * Packed<T>::kCount);
      remap_chunks<<<blocks, kThreads, 0, stream>>>(static_cast<T*>(target),
                                                    static_cast<const T*>(source), op.fill, plan);
      return launched();
    };
    return op.is_narrow() ? launch(RemapPlan<uint32_t>(op)) : launch(RemapPlan<uint64_t>(op));
  });
}

}  // namespace tchk::kernels
