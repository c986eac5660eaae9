#include "cuda/map/engine.cuh"
#include "cuda/map/map.h"

namespace tchk::kernels {
namespace {

// Its input is the target, and is never read.
template <class T>
struct Fill : Signature<T, T> {
  template <class Read>
  __device__ __forceinline__ auto operator()(const Read& read) const {
    return decltype(read(0, T{}))::repeat(from_pattern<T>(value));
  }

  Pattern value;
};

bool is_one_byte_repeated(const Pattern& value) {
  const uint32_t repeated = (value.words[0] & 0xffu) * 0x01010101u;
  return std::all_of(value.words, value.words + 4, [&](uint32_t w) { return w == repeated; });
}

}  // namespace

Status fill(void* target, const Layout<1>& layout, int width, const Pattern& value, Stream stream) {
  if (layout.numel() == 0) return {};
  const Layout<1> ordered = layout.ordered_by(0);
  Layout<2> distinct;
  for (int d = 0; d < ordered.ndim(); ++d) {
    const int64_t stride = ordered[d].strides[0];
    if (stride != 0) distinct.push(ordered[d].size, {stride, stride});
  }
  // A memset is quicker to launch than a kernel, but as a node of a graph it is slower to run.
  if (distinct.is_consecutive(0) && is_one_byte_repeated(value) && !is_capturing(stream)) {
    return {cudaMemsetAsync(target, value.words[0] & 0xff, distinct.numel() * width, stream)};
  }
  const int unit = widest_unit(distinct, width, address_of(target));
  return with_bits(unit, [&](auto bits) {
    const Fill<decltype(bits)> f = {{}, value};
    return map(f, distinct.regrouped(unit / width), {target, target}, stream);
  });
}

}  // namespace tchk::kernels
