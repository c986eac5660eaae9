// Moves rows between two host tensors, on the CPU.
#pragma once

#include "cpp/runtime/tensor.h"

namespace tchk {

// Row numbers that the CPU can read: a consecutive list, or with none the range from `start`.
struct HostRows {
  int64_t operator[](int64_t position) const {
    return indices ? indices[position] : start + position;
  }
  HostRows from(int64_t position) const {
    return indices ? HostRows{indices + position} : HostRows{nullptr, start + position};
  }

  const int64_t* indices = nullptr;
  int64_t start = 0;
};

// dst[targets[i]] = src[sources[i]] for i under `count`. All the row numbers are valid.
struct HostPairs {
  bool has_list() const { return targets.indices || sources.indices; }

  // Up to `most` pairs, from position `first` on.
  HostPairs slice(int64_t first, int64_t most) const {
    return {targets.from(first), sources.from(first), std::min(most, count - first), may_repeat};
  }

  HostRows targets;
  HostRows sources;
  int64_t count = 0;
  // If so, a repeated target gets the last of its sources.
  bool may_repeat = false;
};

// Whether the first `count` row numbers are valid in a tensor of `tensor_rows`.
bool are_within(HostRows rows, int64_t count, int64_t tensor_rows);

// The tensors are stored bits.
void move_rows_on_host(const Tensor& dst, const Tensor& src, const HostPairs& pairs);

}  // namespace tchk
