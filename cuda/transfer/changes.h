// Finds where two tensors differ, reports those elements to the host and updates one of them.
#pragma once

#include <cstddef>
#include <vector>

#include "cuda/compact/compact.h"

namespace tchk::kernels {

struct Changes {
  enum Operand { kCurrent, kBase, kOperands };
  static constexpr int kTileElements = kMaxTileElements;

  // One word for each tile, of which a lead may add one, and one for the ticket counter.
  size_t scratch_bytes() const {
    return (ceil_div(layout.numel(), kTileElements) + 2) * sizeof(uint64_t);
  }

  const void* current = nullptr;
  void* base = nullptr;
  // In logical order, and of up to kMaxWholeDims dimensions.
  Layout<kOperands> layout;
  int width = 0;
  // Null, or a bit for each position, set if that counts as changed whatever it holds. Reporting
  // clears it.
  uint32_t* unread = nullptr;

  // Only the first `capacity` changes are reported and applied, but `total` counts them all.
  int64_t capacity = 0;
  int64_t* indices = nullptr;
  void* values = nullptr;
  int64_t* total = nullptr;
};

// Each tensor's ranks go on from those of the one before, so they share the capacity, and a `total`
// counts the earlier tensors' changes too. `scratch` has the `scratch_bytes` of them all.
TCHK_LAUNCHER(find_changes(const std::vector<Changes>& all, void* scratch, Stream stream));

// Sets the flags at the `indices` from `ranks[0]` to `ranks[1]`, as far as the `capacity` reaches.
TCHK_LAUNCHER(flag_listed(uint32_t* flags, const int64_t* indices, int64_t capacity,
                          const int64_t* ranks, Stream stream));

}  // namespace tchk::kernels
