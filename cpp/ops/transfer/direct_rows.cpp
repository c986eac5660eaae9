#include "cpp/ops/transfer/direct_rows.h"

#include <cstring>

#include "cpp/core/elements.h"
#include "cpp/ops/index/row_move.h"
#include "cpp/ops/select/engine.h"
#include "cpp/ops/transfer/dma_rows.h"

namespace tchk {
namespace {

// They need no check, and so no scratch.
void move_ranges(Launch& launch, kernels::RowStack stack, const RowJob& job) {
  const int64_t starts[] = {job.targets.outline().start, job.sources.outline().start};
  for (kernels::RowTensors& tensors : stack) {
    for (const int operand : {0, 1}) {
      tensors.move_to(operand, tensors.row_address(operand, starts[operand]));
    }
  }
  kernels::TrustedPairs pairs;
  pairs.length = job.most_pairs();
  runtime::check(kernels::move_rows(stack, pairs, launch.stream()));
}

}  // namespace

bool can_copy_directly(const RowJob& job, c10::Device device, RowMode mode) {
  // A few rows of a large table are not worth a copy of it all.
  constexpr size_t kMostIdleSnapshotBytes = 32 << 20;
  const bool is_worth_a_snapshot =
      job.src.nbytes() <= kMostIdleSnapshotBytes || job.most_pairs() >= job.src.size(0) / 2;
  return runtime::has_kernels(device) && sign_flip(job.dst, job.src) &&
         (job.is_range_copy() || job.most_pairs() <= kernels::RowCopy::kMaxPairs) &&
         is_reachable(job.dst, device) &&
         (mode == RowMode::kQueuedWrite && job.src.is_cpu() ? is_worth_a_snapshot
                                                            : is_reachable(job.src, device));
}

Report queue_stack(Launch& launch, kernels::RowStack stack, RowJob& job, RowMode mode) {
  for (kernels::RowTensors& tensors : stack) {
    tensors.in_background = mode != RowMode::kBlocking;
    tensors.has_consecutive_host_rows = stack.size() == 1 && job.host_rows().is_range();
  }
  if (job.dst.is_cpu() != job.src.is_cpu() && try_copy_by_dma(launch, stack, job)) {
    return {};
  }
  if (job.is_range_copy()) {
    move_ranges(launch, std::move(stack), job);
    return {};
  }
  const Tensor fault = pinned_empty({kFaultWords}, at::kLong);
  std::memset(fault.mutable_data_ptr(), 0, sizeof(kernels::RowFault));
  kernels::RowCopy copy = {std::move(stack), job.targets.on_device(launch),
                           job.sources.on_device(launch)};
  // Whoever lent a HostTensor its memory might still write other rows.
  copy.owns_target = mode == RowMode::kQueuedWrite && !runtime::is_borrowed(job.dst.storage());
  copy.scratch = launch.scratch(kernels::RowPlan(copy).bytes);
  copy.fault = launch.write_as<kernels::RowFault>(fault);
  runtime::check(kernels::copy_rows(copy, launch.stream()));
  return {fault};
}

Report queue_directly(Launch& launch, RowJob& job, RowMode mode) {
  if (job.is_source_a_snapshot) launch.adopt_snapshot(job.src);
  const bool takes_snapshot = mode == RowMode::kQueuedWrite && !job.is_source_a_snapshot;
  const Tensor src = takes_snapshot ? launch.snapshot(job.src) : job.src;
  count_as_served();
  if (job.is_range_copy()) {
    const Tensor to = job.range_of(job.dst, job.targets), from = job.range_of(src, job.sources);
    if (mode != RowMode::kQueuedWrite || !try_download_in_turns(launch, to, from)) {
      launch_copy(launch, to, from);
    }
    return {};
  }
  return queue_stack(launch, {row_tensors(launch, job.dst, src)}, job, mode);
}

Report copy_directly(RowJob& job) {
  Launch launch(job.tensor_device());
  Report report = queue_directly(launch, job, RowMode::kBlocking);
  launch.wait();
  return report;
}

}  // namespace tchk
