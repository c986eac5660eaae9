// Row copies by the copy engines, for indices that the CPU can check.
#pragma once

#include "cpp/ops/transfer/row_job.h"

namespace tchk {

// False, with nothing queued, if a kernel should move the rows or report their fault.
bool try_copy_by_dma(Launch& launch, const kernels::RowStack& stack, RowJob& job);
// The same for a whole tensor, on its way to the host in the background.
bool try_download_in_turns(Launch& launch, const Tensor& dst, const Tensor& src);

}  // namespace tchk
