#include "cuda/map/engine.cuh"
#include "cuda/map/map.h"

namespace tchk::kernels {
namespace {

// It reads the mask first, and then an input only if the mask picks from it within the slot.
template <class T>
struct Choose : Signature<T, uint8_t, T, T> {
  template <class Read>
  __device__ __forceinline__ auto operator()(const Read& read) const {
    using Vec = decltype(read(1, T{}));
    const uint32_t chosen = read(0, uint8_t{}).nonzero_bits();
    const auto side = [&](int input, const TensorOrConstant& given, bool is_picked) {
      return given.data && is_picked ? read(input, T{})
                                     : Vec::repeat(from_pattern<T>(given.constant));
    };
    const Vec taken = side(1, selected, chosen != 0);
    Vec result = side(2, otherwise, chosen != Vec::kAll);
    result.take(taken, chosen);
    return result;
  }

  TensorOrConstant selected, otherwise;
};

}  // namespace

Status choose(void* target, const void* mask, const TensorOrConstant& selected,
              const TensorOrConstant& otherwise, const Layout<4>& layout, int width,
              Stream stream) {
  return with_bits(width, [&](auto bits) {
    const Choose<decltype(bits)> f = {{}, selected, otherwise};
    return map(f, layout.ordered_by(0), {target, mask, selected.data, otherwise.data}, stream);
  });
}

}  // namespace tchk::kernels
