// Chooses how the rows of a copy move.
#pragma once

#include "cuda/transfer/dma_plan.h"
#include "cuda/transfer/tuning.h"

namespace tchk::kernels {

// All that the choice depends on.
struct RowJob {
  // For a copy of two ranges: has the tensors start there. If the stack is of one, it also folds
  // all the rows that move into one.
  void narrow_to_ranges() {
    for (RowTensors& tensors : stack) {
      tensors.move_to(RowTensors::kTarget,
                      tensors.row_address(RowTensors::kTarget, targets->start));
      tensors.move_to(RowTensors::kSource,
                      tensors.row_address(RowTensors::kSource, sources->start));
    }
    targets->start = sources->start = 0;
    is_of_ranges = true;
    if (!is_whole()) return;
    stack[0].row.push(pairs, {stack[0].row_strides[0], stack[0].row_strides[1]});
    pairs = 1;
  }
  bool is_whole() const { return is_of_ranges && stack.size() == 1; }

  // Empty unless a kernel can reach every tensor.
  RowStack stack;
  int64_t pairs = 0;
  // The lists, if the CPU can read them with no wait. Their indices have not been checked.
  std::optional<RowList> targets, sources;
  // The source is a snapshot, and so in host memory like the target.
  bool is_within_host = false;
  bool is_on_default_stream = true;
  // The GPU memory that the copy may take.
  int64_t staging_bytes = 0;
  bool is_of_ranges = false;
};

struct RowPlan {
  enum Route {
    // The CPU checks the indices, and moves the host's rows through pinned staging. It waits.
    kCpu,
    // No multiprocessor is held while the rows cross PCIe: see dma_plan.h.
    kCopyEngine,
    // They need no check, and so no scratch.
    kRanges,
    // Kernels check the indices and move the rows: see rows.h.
    kRowKernels,
  };

  Route route;
  // For kCopyEngine.
  std::optional<DmaPlan> dma = {};
};

inline bool is_quicker_on_cpu(const RowJob& job) {
  const RowTensors& tensors = job.stack[0];
  // Only a kernel applies a lazy sign without a copy of the whole source.
  if (tensors.in_background || tensors.host_side == HostSide::kNeither ||
      tensors.flip != Pattern()) {
    return false;
  }
  const int64_t row_length = tensors.row.numel();
  const bool is_small = row_length * tensors.width <=
                        tuning::kMaxBytesCheckedOnHost / std::max<int64_t>(job.pairs, 1);
  if (is_small && job.targets && job.sources && !job.is_whole()) return true;

  const int host =
      tensors.host_side == HostSide::kTarget ? RowTensors::kTarget : RowTensors::kSource;
  const int64_t run = tensors.row.ordered_by(host).run_length(host);
  const bool do_rows_adjoin =
      job.is_whole() || (tensors.has_consecutive_host_rows && tensors.row_strides[host] == run);
  return run * tensors.width < tuning::kMinPcieRunBytes && !(run == row_length && do_rows_adjoin);
}

inline std::optional<DmaPlan> find_dma_plan(const RowJob& job) {
  const RowTensors& tensors = job.stack[0];
  if (!job.targets || !job.sources || job.is_within_host) return std::nullopt;
  // A copy in the background gives up some speed to spare the work beside it. On the default stream
  // CUDA takes no batch, and short copies would cost too much.
  const bool spares_others = tensors.in_background && !job.is_on_default_stream;
  // A whole copy of a block takes the copy engine anyway. Only a download has to go in bursts.
  if (job.is_whole() && !(spares_others && tensors.host_side == HostSide::kTarget))
    return std::nullopt;
  const DmaLimits limits = {spares_others ? tuning::kMinDmaBytes : tuning::kFullSpeedDmaBytes,
                            tensors.in_background && !job.is_whole() ? job.staging_bytes : 0};
  if (!DmaPlan::is_worth_finding(job.stack, job.pairs, limits)) return std::nullopt;
  return DmaPlan::find(job.stack, *job.targets, *job.sources, job.pairs, limits);
}

// `job` outlives the plan.
inline RowPlan plan(const RowJob& job) {
  if (job.stack.empty() || is_quicker_on_cpu(job)) return {RowPlan::kCpu};
  if (auto dma = find_dma_plan(job)) return {RowPlan::kCopyEngine, std::move(dma)};
  return {job.is_of_ranges ? RowPlan::kRanges : RowPlan::kRowKernels};
}

}  // namespace tchk::kernels
