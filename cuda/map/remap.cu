#include "cuda/map/remap.h"

#include "cuda/core/launch.cuh"
#include "cuda/map/tuning.h"

namespace tchk::kernels {
namespace {

constexpr int kThreads = tuning::kRemapThreads;

template <class T, class Index>
__global__ void __launch_bounds__(kThreads)
    remap_vectors(T* target, const T* source, const Pattern fill,
                  const __grid_constant__ RemapPlan<Index> plan) {
  using Vec = Vector<T>;
  const Index position = (Index{blockIdx.x} * kThreads + threadIdx.x) * Vec::kCount;
  if (position >= plan.numel()) return;
  T elements[Vec::kCount];
  plan.template for_each_origin<Vec::kCount>(position, [&](int k, const auto& origin) {
    elements[k] = origin.margin >= 0 ? source[origin.offset] : from_pattern<T>(fill);
  });
  const int count = std::min<Index>(plan.numel() - position, +Vec::kCount);
  Vec::generate([&](int k) {
    return elements[k];
  }).store_only(target + position, Vec::within(0, count));
}

}  // namespace

Status remap(void* target, const void* source, Remap op, int width, Stream stream) {
  return with_bits(op.widen(width, address_of(source)), [&](auto bits) {
    using T = decltype(bits);
    const auto launch = [&](const auto& plan) {
      const unsigned blocks = blocks_for(plan.numel(), kThreads * Vector<T>::kCount);
      remap_vectors<<<blocks, kThreads, 0, stream>>>(static_cast<T*>(target),
                                                     static_cast<const T*>(source), op.fill, plan);
      return launched();
    };
    return op.is_narrow() ? launch(RemapPlan<uint32_t>(op)) : launch(RemapPlan<uint64_t>(op));
  });
}

}  // namespace tchk::kernels
