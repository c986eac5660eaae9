// Finds the order in which cuBLAS adds a matmul's products. It chooses that by the shapes, strides
// and alignments, and a check of random values would notice a wrong one only by luck.
#pragma once

#include "cpp/deferred/compiler.h"

namespace tchk::deferred {

// Those that may be a part of attention, each once. It waits for the GPU. False if some are left,
// because it may not wait or has no memory.
bool probe_matmuls(const Plan& plan);

// The products, from the third on, that start a step of the tensor cores, and 1 if the sums are
// split. It is empty for any node that has not been probed, or whose sums differ in their orders.
c10::ArrayRef<uint32_t> step_starts(const Plan& plan, const Node& node);

}  // namespace tchk::deferred
