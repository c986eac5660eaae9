// Carries out a DmaPlan.
#include "cuda/core/device.cuh"
#include "cuda/transfer/dma_plan.h"

namespace tchk::kernels {
namespace {

Status queue(const DmaCopies& copies, Stream stream) {
  const size_t count = copies.sizes.size();
#if CUDART_VERSION >= 13000
  // The batched call refuses the default stream.
  if (count > 1 && stream != nullptr) {
    cudaMemcpyAttributes attributes = {};
    attributes.srcAccessOrder = cudaMemcpySrcAccessOrderStream;
    size_t first = 0;
    return {cudaMemcpyBatchAsync(copies.targets.data(), copies.sources.data(), copies.sizes.data(),
                                 count, &attributes, &first, 1, stream)};
  }
#endif
  Status status;
  for (size_t i = 0; i < count && status.ok(); ++i) {
    status = copy_bytes(copies.targets[i], copies.sources[i], copies.sizes[i], stream);
  }
  return status;
}

}  // namespace

Status copy_rows_by_dma(const DmaPlan& plan, void* staging, const int64_t* gpu_rows,
                        Stream stream) {
  if (plan.staged_rows() == 0) return queue(plan.direct_copies(), stream);
  Status status;
  for (int64_t first = 0; first < plan.count() && status.ok(); first += plan.staged_rows()) {
    TrustedPairs pairs;
    pairs.length = std::min(plan.staged_rows(), plan.count() - first);
    if (gpu_rows) (plan.writes_host() ? pairs.sources : pairs.targets) = gpu_rows + first;
    const RowStack stack = plan.staged_stack(staging, gpu_rows ? 0 : plan.gpu_row(first));
    if (plan.writes_host()) status = move_rows(stack, pairs, stream);
    if (status.ok()) status = queue(plan.staged_copies(first, staging), stream);
    if (status.ok() && !plan.writes_host()) status = move_rows(stack, pairs, stream);
  }
  return status;
}

}  // namespace tchk::kernels
