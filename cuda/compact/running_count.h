// For each byte of a row, how many are non-zero up to and including it.
#pragma once

#include "cuda/core/indexer.h"

namespace tchk::kernels {

struct RunningCount {
  enum Operand { kCounts, kFlags, kOperands };
  static constexpr int64_t kMaxRow = int64_t{1} << 30;
  static constexpr int64_t kMaxRows = INT32_MAX;
  static constexpr int64_t kMaxStride = INT32_MAX;

  const uint8_t* flags = nullptr;
  // Of 32-bit or 64-bit integers.
  void* counts = nullptr;
  int width = 0;
  // Where each row starts. It has at least one element, and fewer than kMaxWholeDims dimensions.
  Layout<kOperands> rows;
  // Along a row, which has at least one flag.
  Layout<kOperands>::Dim along = {};
};

// Takes no scratch.
TCHK_LAUNCHER(count_running(const RunningCount& count, Stream stream));

}  // namespace tchk::kernels
