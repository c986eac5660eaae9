// Row copies that the CPU directs, because a kernel cannot reach a tensor or should not.
#pragma once

#include "cpp/ops/transfer/row_job.h"

namespace tchk {

// For a copy that waits anyway, whether the CPU should move the rows of the pinned tensor.
bool is_quicker_staged(const RowJob& job);
// Waits if anything is on a GPU.
Report copy_staged(RowJob& job);

// Replaces a source on the CPU by just the rows that are copied, so that its snapshot is small.
void cut_source_down(RowJob& job);

}  // namespace tchk
