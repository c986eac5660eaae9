#include "cuda/map/engine.cuh"
#include "cuda/map/map.h"

namespace tchk::kernels {

Status copy(void* target, const void* source, const Layout<2>& layout, int width, Stream stream) {
  const Layout<2> ordered = layout.ordered_by(0);
  const int unit = widest_unit(ordered, width, address_of(target) | address_of(source));
  return with_bits(unit, [&](auto bits) {
    return map(Move<decltype(bits)>(), ordered.regrouped(unit / width), {target, source}, stream);
  });
}

}  // namespace tchk::kernels
