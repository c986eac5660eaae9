// The optim family's numbers that were chosen by timing: see cuda/core/tuning.h.
#pragma once

#include "cuda/core/tuning.h"

namespace tchk::tuning {

// These three also fix the order of a norm's sums, and so its last bit.
constexpr int kOptimTile = 4096;         // H100
constexpr int kNormThreads = 128;        // H100
constexpr int kNormTotalThreads = 1024;  // H100
constexpr int kStepThreads = 256;        // H100

}  // namespace tchk::tuning
