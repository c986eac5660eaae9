// Row copies that a kernel makes where the tensors lie, and whose indices it checks.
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

// These two take a job that can be copied so.
Report queue_directly(Launch& launch, RowJob& job, RowMode mode);
// Waits.
Report copy_directly(RowJob& job);

}  // namespace tchk
