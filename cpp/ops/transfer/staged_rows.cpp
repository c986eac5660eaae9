#include "cpp/ops/transfer/staged_rows.h"

#include "cpp/core/elements.h"
#include "cpp/core/views.h"
#include "cpp/ops/transfer/direct_rows.h"
#include "cpp/ops/transfer/row_batches.h"

namespace tchk {
namespace {

// Whether the host's side is a range that fits the staging, and the other's indices are on a GPU.
bool can_stage_range(const RowJob& job) {
  const RowChoice& gpu_rows = job.dst.is_cpu() ? job.sources : job.targets;
  return gpu_rows.device().is_cuda() && job.host_rows().is_range() &&
         job.host_rows().known_length() && covers_staging(job.dst, job.src) &&
         have_same_signs(job.dst, job.src) && job.most_pairs() <= kernels::RowCopy::kMaxPairs &&
         job.range_of(job.host_tensor(), job.host_rows()).nbytes() <= kRowStagingBytes;
}

// The indices stay where they are, which saves the wait for their download.
Report copy_with_range_staged(RowJob job) {
  const bool downloads = job.dst.is_cpu();
  const Tensor range = stored_bits(job.range_of(job.host_tensor(), job.host_rows()));
  const Tensor staged = pinned_empty(range.sizes(), range.scalar_type());
  job.dst = downloads ? staged : stored_bits(job.dst);
  job.src = downloads ? stored_bits(job.src) : staged.copy_(range);
  (downloads ? job.targets : job.sources).become_first_rows(range.size(0));
  Report report = copy_directly(job);
  if (downloads && !has_fault(report)) range.copy_(staged);
  return report;
}

}  // namespace

bool is_quicker_staged(const RowJob& job) {
  // Only the kernel applies a lazy sign without a copy of the whole source.
  if ((job.dst.is_cuda() && job.src.is_cuda()) || !have_same_signs(job.dst, job.src)) return false;
  const Tensor& host = job.host_tensor();
  if (job.is_range_copy())
    return !is_worth_reaching(job.range_of(host, job.host_rows()), job.tensor_device());
  const kernels::Layout<1> row = layout_of(host.sizes(), {&host}, /*skipped_dims=*/1);
  if (job.targets.device().is_cpu() && job.sources.device().is_cpu() &&
      row.numel() * width_of(host) <=
          tuning::kMostBytesCheckedOnHost / std::max<int64_t>(job.most_pairs(), 1)) {
    return true;
  }
  if (job.host_rows().is_range() && host.is_contiguous()) return false;
  return row.ordered_by(0).run_length(0) * width_of(host) < tuning::kShortestPcieRunBytes;
}

Report copy_staged(RowJob& job) {
  if (job.dst.is_cuda()) wait_if_pinned({&job.src}, job.dst.device());
  if (can_stage_range(job)) return copy_with_range_staged(job);
  kernels::RowFault fault;
  const auto pairs = pair_on_host(job.targets, job.sources, job.dst, fault);
  static_cast<void>(counted(covers_staging(job.dst, job.src)));
  if (pairs) copy_host_pairs(stored_bits(job.dst), bits_to_store(job.dst, job.src), *pairs);
  return report_of(fault);
}

void cut_source_down(RowJob& job) {
  // A count on the GPU may overrun an open range, and its fault has to name the tensor's own rows.
  if (job.most_pairs() >= job.src.size(0) || job.most_pairs() > job.sources.outline().length)
    return;
  const auto rows = job.sources.valid_rows(job.dst);
  if (!rows) return;
  if (job.sources.is_range()) {
    job.src = job.range_of(job.src, job.sources);
  } else {
    const Tensor gathered = staging_for(job.src, job.most_pairs());
    move_rows_on_host(stored_bits(gathered), stored_bits(job.src), {{}, *rows, job.most_pairs()});
    job.src = with_signs_of(job.src, gathered);
    job.is_source_a_snapshot = true;
  }
  job.sources.become_first_rows(job.src.size(0));
}

}  // namespace tchk
