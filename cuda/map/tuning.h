// The map family's numbers that were chosen by timing: see cuda/core/tuning.h.
#pragma once

#include "cuda/core/tuning.h"

namespace tchk::tuning {

constexpr int kMapThreads = 256;          // H100
constexpr int kRemapThreads = 128;        // H100
constexpr int kMapElementsPerThread = 4;  // H100
// The ends of a shorter run take more stores than an element at a time does.
constexpr int kMinRaggedSlotRunBytes = 2 * kGpuLineBytes;  // H100
// A slot's elements are better read by adjacent lanes than by one, if they lie this far apart.
constexpr int kFarApartBytes = 2 * kernels::kSectorBytes;  // H100
// So they are in a small tensor, whose time is that of one thread, if they are not consecutive.
constexpr int kMinElementsToGatherInSlots = 1 << 15;  // H100

// A transposition's tile: its slots, those in each of its rows, and its shared memory, before
// the halo.
constexpr int tile_slots(int64_t all_slots) { return all_slots < (1 << 16) ? 256 : 1024; }  // H100
constexpr int kTileRowSlots = 16;                                                           // H100
constexpr int kByteTileRowSlots = 8;                                                        // H100
constexpr int kMaxTileBytes = 24 << 10;                                                     // H100
// A smaller matrix leaves most of a block idle, and the cache holds it anyway.
constexpr int kMinMatrixSlots = 128;  // H100
// A smaller tensor is done sooner by more threads with less to do.
constexpr int kMinElementsToTile = 1 << 16;  // H100
// A tile stores the ends of a row an element at a time, unless they are aligned to this many bytes.
constexpr int tile_row_alignment(int width) {
  return width <= 2 ? kVectorBytes : kernels::kSectorBytes;  // H100
}
// A row of this many elements makes up for such ends.
constexpr int min_ragged_tile_row(int width) {
  return width <= 2 ? 64 : width == 4 ? 48 : 32;  // H100
}

// From this size on, a fill and a copy pad sooner if the input is under a third of the result.
constexpr int64_t kMinElementsToPadInTwoPasses = 1 << 20;  // H100
constexpr int kMaxPaddingGrowth = 3;                       // H100
// A concatenation that takes several launches has to move this much with each to hide them.
constexpr int64_t kMinBytesInLaunch = 16 << 20;  // H100

}  // namespace tchk::tuning
