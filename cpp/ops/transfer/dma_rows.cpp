#include "cpp/ops/transfer/dma_rows.h"

#include <chrono>

#include "cpp/core/elements.h"
#include "cpp/core/views.h"
#include "cuda/transfer/dma_plan.h"

namespace tchk {
namespace {

const int64_t* upload_gpu_rows(Launch& launch, const kernels::DmaPlan& plan, void* list) {
  const Tensor rows = pinned_empty({plan.count()}, at::kLong);
  int64_t* numbers = rows.mutable_data_ptr<int64_t>();
  for (int64_t at = 0; at < plan.count(); ++at) numbers[at] = plan.gpu_row(at);
  launch.adopt_snapshot(rows);
  runtime::check(kernels::copy_bytes(list, launch.read(rows), rows.nbytes(), launch.stream()));
  return static_cast<const int64_t*>(list);
}

using Clock = std::chrono::steady_clock;
// libtorch waits for the GPU and empties its cache before it fails, so a full GPU is not asked for
// staging in every call.
thread_local Clock::time_point no_staging_until;
constexpr std::chrono::seconds kPauseAfterNoRoom(10);

}  // namespace

bool try_copy_by_dma(Launch& launch, const kernels::RowStack& stack, RowJob& job) {
  // A copy in the background gives up some speed to spare the work beside it. On the default stream
  // CUDA takes no batch, and short copies would cost too much.
  const bool is_queued = stack[0].in_background;
  const kernels::DmaLimits limits = {
      is_queued && launch.stream() ? tuning::kShortestDmaBytes : tuning::kFullSpeedDmaBytes,
      is_queued && Clock::now() >= no_staging_until ? tuning::kMostGpuStagingBytes : 0};
  const int64_t count = job.most_pairs();
  if (!kernels::DmaPlan::is_worth_finding(stack, count, limits)) return false;
  if (!job.targets.valid_rows(job.dst) || !job.sources.valid_rows(job.dst)) return false;
  const auto plan = kernels::DmaPlan::find(stack, job.targets.on_host(job.dst),
                                           job.sources.on_host(job.dst), count, limits);
  if (!plan) return false;

  void *staging = nullptr, *list = nullptr;
  try {
    if (plan->staged_rows() > 0) staging = launch.scratch(plan->staging_bytes());
    if (staging && !plan->are_gpu_rows_consecutive()) {
      list = launch.scratch(plan->count() * sizeof(int64_t));
    }
  } catch (const c10::OutOfMemoryError&) {
    // Rows are often moved out because the GPU is full, and the kernel needs no staging.
    no_staging_until = Clock::now() + kPauseAfterNoRoom;
    return false;
  }
  const int64_t* gpu_rows = list ? upload_gpu_rows(launch, *plan, list) : nullptr;
  runtime::check(kernels::copy_rows_by_dma(*plan, staging, gpu_rows, launch.stream()));
  return true;
}

bool try_download_in_turns(Launch& launch, const Tensor& dst, const Tensor& src) {
  // On the default stream the work that would wait is most likely behind this copy anyway.
  if (!src.is_cuda() || !launch.stream() || src.nbytes() < tuning::kFullSpeedDmaBytes ||
      !have_same_signs(dst, src) || !are_dense_alike(dst, src)) {
    return false;
  }
  kernels::DmaCopies copies;
  copies.add(kernels::address_of(launch.write(dst)), kernels::address_of(launch.read(src)),
             src.nbytes());
  runtime::check(kernels::download_in_turns(copies, launch.stream()));
  return true;
}

}  // namespace tchk
