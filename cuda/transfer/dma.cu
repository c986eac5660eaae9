// Carries out a DmaPlan.
#include "cuda/core/launch.cuh"
#include "cuda/transfer/dma_plan.h"
#include "cuda/transfer/tuning.h"

namespace tchk::kernels {
namespace {

// It is small enough to run beside a kernel that fills the GPU.
__global__ void begin_burst() {}

// The copies from `first` to `end`.
Status queue(const DmaCopies& copies, size_t first, size_t end, Stream stream) {
#if CUDART_VERSION >= 13000 && !defined(TCHK_OLDEST_PATHS)
  // The batched call refuses the default stream.
  if (end - first > 1 && stream != nullptr) {
    cudaMemcpyAttributes attributes = {};
    attributes.srcAccessOrder = cudaMemcpySrcAccessOrderStream;
    size_t from = 0;
    return {cudaMemcpyBatchAsync(&copies.targets[first], &copies.sources[first],
                                 &copies.sizes[first], end - first, &attributes, &from, 1, stream)};
  }
#endif
  Status status;
  for (size_t i = first; i < end && status.ok(); ++i) {
    status = copy_bytes(copies.targets[i], copies.sources[i], copies.sizes[i], stream);
  }
  return status;
}

// A copy engine serves one stream until that has other work. With no kernel between the bursts, a
// decoder that reads its token would wait for all that this stream has queued.
Status download_in_bursts(const DmaCopies& copies, Stream stream) {
  Status status;
  for (size_t first = 0, end = 0; first < copies.sizes.size() && status.ok(); first = end) {
    for (int64_t bytes = 0; end < copies.sizes.size() && bytes < tuning::kDmaBurstBytes;) {
      bytes += copies.sizes[end++];
    }
    begin_burst<<<1, 1, 0, stream>>>();
    if (status = launched(); status.ok()) status = queue(copies, first, end, stream);
  }
  return status;
}

Status queue(const DmaPlan& plan, const DmaCopies& copies, Stream stream) {
  return plan.in_background() && plan.writes_host() ? download_in_bursts(copies, stream)
                                                    : queue(copies, 0, copies.sizes.size(), stream);
}

}  // namespace

Status copy_rows_by_dma(const DmaPlan& plan, void* staging, const int64_t* gpu_rows,
                        Stream stream) {
  if (plan.staged_rows() == 0) return queue(plan, plan.direct_copies(), stream);
  Status status;
  for (int64_t first = 0; first < plan.count() && status.ok(); first += plan.staged_rows()) {
    TrustedPairs pairs;
    pairs.length = std::min(plan.staged_rows(), plan.count() - first);
    if (gpu_rows) (plan.writes_host() ? pairs.sources : pairs.targets) = gpu_rows + first;
    const RowStack stack = plan.staged_stack(staging, gpu_rows ? 0 : plan.gpu_row(first));
    if (plan.writes_host()) status = move_rows(stack, pairs, stream);
    if (status.ok()) status = queue(plan, plan.staged_copies(first, staging), stream);
    if (status.ok() && !plan.writes_host()) status = move_rows(stack, pairs, stream);
  }
  return status;
}

}  // namespace tchk::kernels
