// The two halves of keeping a replica current.
#pragma once

#include "cpp/ops/transfer/unread.h"

namespace tchk {

// Finds the elements whose bits differ between each of `currents` and its base, and updates the
// first `capacity` of them all in the bases. For each tensor it gives four: a list of indices and
// one of values, which others may share; the ranks at which its changes start and end, whether or
// not the lists reach that far; and a stand-in for its shape.
//
// `is_list` says whether errors name the tensors as parts of a list. `receipt` is to go with the
// result.
Pending find_changes(TensorPtrs currents, TensorPtrs bases, int64_t capacity, bool is_list,
                     Receipt& receipt);

// target.flatten()[indices] = values, from host memory, with no wait.
void apply_changes(const Tensor& target, const Tensor& indices, const Tensor& values);

}  // namespace tchk
