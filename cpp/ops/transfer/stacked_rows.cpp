#include "cpp/ops/transfer/stacked_rows.h"

#include "cpp/core/checks.h"
#include "cpp/core/dispatcher.h"
#include "cpp/core/elements.h"
#include "cpp/core/views.h"
#include "cpp/ops/index/row_move.h"
#include "cpp/ops/transfer/host_tensor.h"
#include "cpp/ops/transfer/row_batches.h"

namespace tchk {
namespace {

void check_stack(const Tensor& host, TensorPtrs tensors, bool writes_host) {
  const char* list = writes_host ? "srcs" : "dsts";
  if (tensors.empty()) invalid("`", list, "` must have a tensor, but is empty");
  if (host.dim() < 2 || host.size(1) != static_cast<int64_t>(tensors.size())) {
    invalid("`self` must have a second dimension of ", tensors.size(), ", the length of `", list,
            "`, but has shape ", host.sizes());
  }
  const Tensor& first = *tensors.front();
  const std::string first_name = element_name(list, 0);
  for (size_t i = 0; i < tensors.size(); ++i) {
    const Tensor& t = *tensors[i];
    const std::string name = element_name(list, i);
    writes_host ? require_copyable(host, "self", t, name.c_str())
                : require_copyable(t, name.c_str(), host, "self");
    require_same_device(t, name.c_str(), first, first_name.c_str());
    require_same_shape(t, name.c_str(), first, first_name.c_str());
  }
  if (!writes_host) require_all_apart(tensors, list);
}

// A checked copy. `job` is that of the first tensor.
struct StackedJob {
  Outcome<> covers() const {
    TCHK_TRY(share_gpu(tensors));
    if (host.numel() > 0 && !is_reachable(host, tensors[0]->device())) return Decline::kLayout;
    const auto can_flip = [&](const Tensor* t) { return sign_flip(host, *t).has_value(); };
    if (!std::all_of(tensors.begin(), tensors.end(), can_flip)) return Decline::kSpecialTensor;
    return ok_if(job.most_pairs() <= kernels::RowCopy::kMaxPairs, Decline::kShape);
  }

  // One view of the host serves for all, which saves a microsecond for each.
  kernels::RowStack stack(Launch& launch) const {
    const int side = writes_host ? kernels::RowTensors::kTarget : kernels::RowTensors::kSource;
    const int64_t step = host.stride(1) * width_of(host);
    kernels::RowStack stack;
    stack.reserve(tensors.size());
    for (const Tensor* t : tensors) {
      kernels::RowTensors& member = stack.emplace_back(
          writes_host ? row_tensors(launch, job.dst, *t) : row_tensors(launch, *t, job.src));
      member.move_to(side, member.row_address(side, 0) + (stack.size() - 1) * step);
    }
    return stack;
  }

  Report copy_and_wait() {
    if (job.any_device().is_cuda()) runtime::announce_wait();
    kernels::RowFault fault;
    const auto pairs = pair_on_host(job.targets, job.sources, job.dst, fault);
    if (!pairs) return report_of(fault);
    for (size_t i = 0; i < tensors.size(); ++i) {
      const Tensor part = host.select(1, i);
      const Tensor &dst = writes_host ? part : *tensors[i], &src = writes_host ? *tensors[i] : part;
      copy_host_pairs(stored_bits(dst), bits_to_store(dst, src), *pairs);
    }
    bump_versions();
    return {};
  }

  void bump_versions() const {
    if (writes_host) return bump_version(host);
    for (const Tensor* t : tensors) bump_version(*t);
  }

  const Tensor& host;
  TensorPtrs tensors;
  bool writes_host;
  RowJob job;
};

// A list on the CPU could lie in a tensor that is written before the list's last use.
Rows apart_from(const Rows& rows, TensorPtrs dsts) {
  const Tensor& list = rows.indices;
  if (!list.has_storage() || !list.is_cpu() || !dsts.front()->is_cpu()) return rows;
  return {rows.kind, rows.start, rows.end, list.clone(), rows.count};
}

}  // namespace

Pending queue_stacked_rows(const Tensor& host, const Rows& rows, TensorPtrs tensors,
                           const Rows& their_rows, RowMode mode, const EventPtr& after) {
  const bool writes_host = mode == RowMode::kQueuedWrite;
  prepare_to_queue(host);
  check_stack(host, tensors, writes_host);
  const Tensor part = host.select(1, 0), &first = *tensors.front();
  StackedJob stacked = {
      host, tensors, writes_host,
      writes_host ? RowJob({part, "self", rows, "rows"}, {first, "srcs", their_rows, "src_rows"})
                  : RowJob({first, "dsts", apart_from(their_rows, tensors), "dst_rows"},
                           {part, "self", apart_from(rows, tensors), "rows"})};
  if (const auto fault = stacked.job.range_fault()) return {after, report_of(*fault)};

  if (!counted(stacked.covers())) {
    if (after) after->synchronize();
    return {nullptr, stacked.copy_and_wait()};
  }
  Launch launch(first.device());
  if (after) runtime::make_stream_wait(launch.device(), *after);
  Report report = queue_stack(launch, stacked.stack(launch), stacked.job, mode);
  stacked.bump_versions();
  return {launch.record(), std::move(report)};
}

}  // namespace tchk
