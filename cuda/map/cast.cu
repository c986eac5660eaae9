#include "cuda/device/convert.cuh"
#include "cuda/map/engine.cuh"
#include "cuda/map/map.h"

namespace tchk::kernels {
namespace {

template <class To, class From>
struct Cast : Signature<To, From> {
  template <class Read>
  __device__ __forceinline__ auto operator()(const Read& read) const {
    const auto vec = read(0, From{});
    return with_codec<From>(from, [&](auto source) {
      return with_codec<To>(to, [&](auto target) {
        return Vector<To, decltype(vec)::kCount>::generate(
            [&](int k) { return target.encode(source.decode(vec[k])); });
      });
    });
  }

  Dtype to, from;
};

}  // namespace

Status cast(void* target, Dtype to, const void* source, Dtype from, const Layout<2>& layout,
            Stream stream) {
  return with_bits_among<1, 2, 4, 8>(width_of(to), [&](auto to_bits) {
    return with_bits_among<1, 2, 4, 8>(width_of(from), [&](auto from_bits) {
      const Cast<decltype(to_bits), decltype(from_bits)> f = {{}, to, from};
      return map(f, layout.ordered_by(0), {target, source}, stream);
    });
  });
}

}  // namespace tchk::kernels
