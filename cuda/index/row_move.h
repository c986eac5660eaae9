// Moves the rows that a list, a mask or an index picks. One of the two tensors may be in pinned
// host memory.
#pragma once

#include <vector>

#include "cuda/core/indexer.h"
#include "cuda/index/indexed_copy.h"

namespace tchk::kernels {

// Two tensors with rows of the same shape.
struct RowTensors {
  enum Operand { kTarget, kSource, kOperands };

  // The bits that can be set in the address of a run, which is a row's innermost dimension.
  uint64_t address_bits(int operand) const {
    const uint64_t strides = row_strides[operand] | row.stride_bits(operand);
    return row_address(operand, 0) | strides * width;
  }

  uintptr_t row_address(int operand, int64_t number) const {
    return address_of(operand == kTarget ? target : source) + number * row_strides[operand] * width;
  }

  // Has an operand start somewhere else.
  void move_to(int operand, uintptr_t address) {
    if (operand == kTarget) {
      target = reinterpret_cast<void*>(address);
    } else {
      source = reinterpret_cast<const void*>(address);
    }
  }

  void* target = nullptr;
  // Null for a source that is all zero.
  const void* source = nullptr;
  // Every row starts at a multiple of these.
  int64_t row_strides[kOperands] = {};
  Layout<kOperands> row;
  int width = 0;
  // XORed into the elements. It applies a lazy conjugation or negation, or turns zero into a value.
  Pattern flip;
  HostSide host_side = HostSide::kNeither;
  // Nobody is waiting for the copy, so it should rather spare the kernels that run beside it.
  bool in_background = false;
  bool has_consecutive_host_rows = false;
};

// One or more such pairs, of which the same rows move. Their rows have one shape and width, and
// their host sides, if any, are evenly spaced parts of one tensor.
using RowStack = std::vector<RowTensors>;

// Row numbers that are known to be valid, with no target repeated.
struct TrustedPairs {
  // Entry i of a list is `list[i * stride]`, or i where the list is null. A negative source
  // skips the pair.
  const int64_t* targets = nullptr;
  const int64_t* sources = nullptr;
  int64_t stride = 1;
  int64_t length = 0;
  // If not null, a count on the device that is at most `length`, and replaces it.
  const int64_t* count = nullptr;
};

// The rows at which a mask is not zero.
struct MaskedRows {
  enum Operand { kTarget, kSource, kMask, kOperands };

  const uint8_t* mask = nullptr;
  // Where each row starts. Of up to kMaxWholeDims dimensions.
  Layout<kOperands> layout;
};

// None writes anything outside the rows.
TCHK_LAUNCHER(move_rows(const RowStack& stack, const TrustedPairs& pairs, Stream stream));
TCHK_LAUNCHER(move_masked_rows(const RowTensors& tensors, const MaskedRows& rows, Stream stream));
// For a copy that `has_long_ragged_runs`. Each run is a row.
TCHK_LAUNCHER(move_indexed_rows(const IndexedCopy& copy, Stream stream));

}  // namespace tchk::kernels
