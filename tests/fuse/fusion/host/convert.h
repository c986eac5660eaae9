// It stands in for cuda/device/convert.cuh, which is written in the GPU's instructions.
#pragma once

#include "cuda/device/bits.cuh"

namespace tchk::kernels {

template <class Number, class Stored>
struct SameBits {
  static Number decode(Stored bits) { return __builtin_bit_cast(Number, bits); }
  static Stored encode(Number number) { return __builtin_bit_cast(Stored, number); }
};

using F32Codec = SameBits<float, uint32_t>;
using F16Codec = SameBits<_Float16, uint16_t>;
using I64Codec = SameBits<int64_t, uint2>;

struct Bf16Codec {
  static float decode(uint16_t bits) { return F32Codec::decode(uint32_t{bits} << 16); }
  static float round(float number) {
    const uint32_t wide = F32Codec::encode(number);
    return number != number ? number : decode((wide + 0x7fff + (wide >> 16 & 1)) >> 16);
  }
};

}  // namespace tchk::kernels
