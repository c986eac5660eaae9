#include "cpp/ops/transfer/row_batches.h"

#include <ATen/ops/empty.h>

#include <numeric>

#include "cpp/core/elements.h"
#include "cpp/core/host_operands.h"
#include "cpp/core/parallel.h"
#include "cpp/core/reach.h"
#include "cpp/core/views.h"
#include "cpp/ops/index/row_move.h"
#include "cpp/ops/select/engine.h"
#include "cpp/runtime/stream.h"
#include "cuda/transfer/rows.h"

namespace tchk {
namespace {

constexpr int64_t kRowStagingBytes = 16 << 20;
constexpr int64_t kMaxStagedRows = 1 << 20;

Tensor pinned_list(HostRows rows, int64_t count) {
  const Tensor list = pinned_empty({count}, at::kLong);
  int64_t* copy = list.mutable_data_ptr<int64_t>();
  run_tasks(tasks_for(list.nbytes()), [&](Task task) {
    std::copy(rows.indices + task.begin(count), rows.indices + task.end(count),
              copy + task.begin(count));
  });
  return list;
}

// dst[targets] = staged, where the targets are valid but may repeat.
void scatter_staged(Launch& launch, const Tensor& dst, const Tensor& targets,
                    const Tensor& staged) {
  kernels::RowCopy copy = {{row_tensors(launch, dst, staged)}, {}, {}};
  copy.target_rows.indices = launch.read(targets);
  copy.target_rows.index_width = sizeof(int64_t);
  copy.target_rows.stride = 1;
  copy.target_rows.rows = dst.size(0);
  copy.target_rows.length = copy.source_rows.length = copy.source_rows.rows = staged.size(0);
  copy.scratch = launch.scratch(kernels::PairPasses(copy).bytes);
  runtime::check(kernels::copy_rows(copy, launch.stream()));
}

void upload_batch(const Tensor& dst, const Tensor& src, const HostPairs& batch) {
  const Tensor staged = staging_for(src, batch.count);
  move_rows_on_host(staged, src, {{}, batch.sources, batch.count});
  Launch launch(dst.device());
  if (!batch.targets.indices) {
    launch_copy(launch, dst.narrow(0, batch.targets.start, batch.count), staged);
  } else if (batch.may_repeat && batch.count > 1) {
    scatter_staged(launch, dst, pinned_list(batch.targets, batch.count), staged);
  } else {
    move_listed_rows(launch, dst, staged, pinned_list(batch.targets, batch.count),
                     Listed::kTargets);
  }
  launch.wait();
}

void download_batch(const Tensor& dst, const Tensor& src, const HostPairs& batch) {
  const Tensor staged = staging_for(dst, batch.count);
  Launch launch(src.device());
  if (!batch.sources.indices) {
    launch_copy(launch, staged, src.narrow(0, batch.sources.start, batch.count));
  } else {
    move_listed_rows(launch, staged, src, pinned_list(batch.sources, batch.count),
                     Listed::kSources);
  }
  launch.wait();
  move_rows_on_host(dst, staged, {batch.targets, {}, batch.count, batch.may_repeat});
}

void copy_batch_with_aten(const Tensor& dst, const Tensor& src, const HostPairs& batch) {
  // aten leaves open which source a repeated target gets, so all but the last are dropped first.
  std::vector<int64_t> kept(batch.count);
  std::iota(kept.rbegin(), kept.rend(), 0);
  if (batch.may_repeat) {
    const HostRows targets = batch.targets;
    std::stable_sort(kept.begin(), kept.end(),
                     [&](auto a, auto b) { return targets[a] < targets[b]; });
    const auto is_repeat = [&](auto a, auto b) { return targets[a] == targets[b]; };
    kept.erase(std::unique(kept.begin(), kept.end(), is_repeat), kept.end());
  }
  const auto list_on = [&](HostRows rows, c10::Device device) {
    const Tensor list = at::empty({static_cast<int64_t>(kept.size())}, at::kLong);
    std::transform(kept.begin(), kept.end(), list.mutable_data_ptr<int64_t>(),
                   [&](int64_t position) { return rows[position]; });
    return list.to(device);
  };
  const Tensor rows = src.index_select(0, list_on(batch.sources, src.device())).to(dst.device());
  dst.index_copy_(0, list_on(batch.targets, dst.device()), rows);
}

}  // namespace

Tensor staging_for(const Tensor& t, int64_t rows) {
  at::DimVector sizes(t.sizes());
  sizes[0] = rows;
  return pinned_empty(sizes, t.scalar_type());
}

Outcome<> covers_staging(const Tensor& dst, const Tensor& src) {
  if (dst.is_cpu() == src.is_cpu()) return Decline::kDevice;
  return share_gpu({dst.is_cpu() ? &src : &dst});
}

void copy_host_pairs(const Tensor& dst, const Tensor& src, const HostPairs& pairs) {
  if (pairs.count == 0 || dst.numel() == 0) return;
  if (dst.is_cpu() && src.is_cpu()) return move_rows_on_host(dst, src, pairs);
  const bool stages{covers_staging(dst, src)};
  if (!pairs.has_list()) {
    const Tensor target = dst.narrow(0, pairs.targets.start, pairs.count);
    const Tensor source = src.narrow(0, pairs.sources.start, pairs.count);
    // CUDA stages a block of bytes itself, but on one thread. For any other layout aten would take
    // a temporary as large as the copy.
    const bool gains_from_threads = tasks_for(target.nbytes() / 4) >= 4;
    if (!stages || (are_dense_alike(target, source) && !gains_from_threads)) {
      target.copy_(source);
      return;
    }
  }

  const auto copy_batch = !stages         ? copy_batch_with_aten
                          : dst.is_cuda() ? upload_batch
                                          : download_batch;
  const auto copy_slab = [&](const std::vector<Tensor>& slab) {
    const int64_t row_bytes = slab[0].nbytes() / slab[0].size(0);
    const int64_t most =
        std::min(pairs.has_list() ? kMaxStagedRows : pairs.count, kRowStagingBytes / row_bytes);
    for (int64_t first = 0; first < pairs.count; first += most) {
      copy_batch(slab[0], slab[1], pairs.slice(first, most));
    }
  };
  for_each_slab({dst, src}, /*first_dim=*/1, kRowStagingBytes / width_of(dst), copy_slab);
}

}  // namespace tchk
