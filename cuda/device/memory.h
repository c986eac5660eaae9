// The units in which a GPU moves memory, and alignment to them.
#pragma once

#include "cuda/device/base.h"

namespace tchk::kernels {

constexpr int kWarpSize = 32;
// The widest load or store of one thread.
constexpr int kVectorBytes = 16;
// The least that GPU memory reads or writes. Writing part of one makes the cache read the rest.
constexpr int kSectorBytes = 32;
constexpr int kSectorVectors = kSectorBytes / kVectorBytes;
// The GPU's cache line, the unit in which it requests memory. An access that straddles two lines
// costs two requests.
constexpr int kGpuLineBytes = 128;
// The host's cache line. Host memory takes a write of less no faster than a whole one.
constexpr int kHostLineBytes = 64;
constexpr int kHostLineVectors = kHostLineBytes / kVectorBytes;

// The bytes of one element, repeated to fill a vector.
struct Pattern {
  TCHK_HOST_DEVICE bool operator!=(const Pattern& other) const {
    uint32_t differing = 0;
    for (int i = 0; i < 4; ++i) differing |= words[i] ^ other.words[i];
    return differing != 0;
  }

  uint32_t words[4] = {};
};

TCHK_HOST_DEVICE uintptr_t address_of(const void* pointer) {
  return reinterpret_cast<uintptr_t>(pointer);
}

// The largest power of two, up to `most`, that divides every address and size ORed into `combined`.
TCHK_HOST_DEVICE int alignment_of(uint64_t combined, int most) {
  combined |= most;
  return static_cast<int>(combined & (~combined + 1));
}

TCHK_HOST_DEVICE int widest_access(uint64_t combined) {
  return alignment_of(combined, kVectorBytes);
}

}  // namespace tchk::kernels
