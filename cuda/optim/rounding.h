// Stochastic rounding of a new weight to 16 bits. It goes to either neighbour, with a probability
// that makes it right on average, so updates under the weight's last place still add up.
//
// Random bits are added below that place, and all bits there are then dropped. They are a hash of
// the optimizer's count of steps and the element's place in memory, so a resumed run draws the
// same. The kernel and cpp/ops/optim/stock.cpp both round by these numbers.
#pragma once

#include <cstdint>

namespace tchk::kernels::rounding {

// x = steps * kPerStep + place * kPerElement; x ^= x >> 16; x *= kMixer. Its top bits are used.
constexpr uint32_t kPerStep = 0x7feb352d;
constexpr uint32_t kPerElement = 0x9e3779b9;
constexpr uint32_t kMixer = 0x846ca68b;

struct Format {
  // How many of an f32's low bits it lacks.
  int dropped_bits;
  // Its least normal number, unless that is f32's too. A smaller one is raised by this much while
  // it is rounded, which gives it the same last place as it has in the format.
  float lift;
  // The bits of its largest number, as an f32. None from there on gets noise, which could make it
  // infinite.
  int32_t largest;
};
constexpr Format kBf16 = {16, 0, 0x7f7f0000};
constexpr Format kF16 = {13, 0x1p-14f, 0x477fe000};

}  // namespace tchk::kernels::rounding
