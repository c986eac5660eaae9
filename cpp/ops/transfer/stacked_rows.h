// The same rows of many tensors, to or from one host tensor: host[rows, i] is
// tensors[i][their_rows].
#pragma once

#include "cpp/ops/transfer/direct_rows.h"

namespace tchk {

// `mode` gives the direction. It starts once `after` is done, and its result holds a Report.
Pending queue_stacked_rows(const Tensor& host, const Rows& rows, TensorPtrs tensors,
                           const Rows& their_rows, RowMode mode, const EventPtr& after);

}  // namespace tchk
