// Row copies that the GPU makes where the tensors lie.
#pragma once

#include "cpp/ops/transfer/row_job.h"

namespace tchk {

enum class RowMode {
  kBlocking,
  // Into a HostTensor. A source in host memory is snapshotted, and so need not be pinned.
  kQueuedWrite,
  kQueuedRead,
};

bool can_copy_directly(const RowJob& job, c10::Device device, RowMode mode);

// Queues the copy of `job`'s rows in each of `stack`, by the copy engines or else by a kernel.
Report queue_stack(Launch& launch, kernels::RowStack stack, RowJob& job, RowMode mode);

// These two take a job that can be copied so.
Report queue_directly(Launch& launch, RowJob& job, RowMode mode);
// Waits.
Report copy_directly(RowJob& job);

}  // namespace tchk
