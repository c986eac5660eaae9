#include "cpp/ops/transfer/rows.h"

#include <ATen/ops/empty_like.h>

#include "cpp/core/checks.h"
#include "cpp/ops/transfer/host_tensor.h"
#include "cpp/ops/transfer/row_run.h"
#include "cpp/runtime/capture.h"

namespace tchk {
namespace {

// As one row, so that a tensor of no dimensions will do.
RowCall whole_call(RowMode mode, const Tensor& dst, const char* dst_name, const Tensor& src,
                   const char* src_name) {
  return {mode, {dst.unsqueeze(0), dst_name, {}, ""}, {src.unsqueeze(0), src_name, {}, ""}};
}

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

// A list on the CPU could lie in a tensor that is written before the list's last use.
Rows apart_from(const Rows& rows, TensorPtrs dsts) {
  const Tensor& list = rows.indices;
  if (!list.has_storage() || !list.is_cpu() || !dsts.front()->is_cpu()) return rows;
  return {rows.kind, rows.start, rows.end, list.clone(), rows.count};
}

}  // namespace

Pending copy_rows(const Tensor& dst, const Rows& dst_rows, const Tensor& src,
                  const Rows& src_rows) {
  RowCall call(RowMode::kBlocking, {dst, "dst", dst_rows, "dst_rows"},
               {src, "src", src_rows, "src_rows"});
  runtime::refuse_in_capture("reports bad indices to the host");
  return run_row_call(call, call.tensor_device(), nullptr);
}

Pending queue_write_rows(const Tensor& host, const Rows& rows, const Tensor& src,
                         const Rows& src_rows, const EventPtr& after) {
  prepare_to_queue(host);
  RowCall call(RowMode::kQueuedWrite, {host, "self", rows, "rows"},
               {src, "src", src_rows, "src_rows"});
  return run_row_call(call, queue_device(call.any_device(), after), after);
}

Pending queue_read_rows(const Tensor& host, const Rows& rows, const Tensor& dst,
                        const Rows& dst_rows, const EventPtr& after) {
  prepare_to_queue(host);
  RowCall call(RowMode::kQueuedRead, {dst, "dst", dst_rows, "dst_rows"},
               {host, "self", rows, "rows"});
  // A `dst` on the CPU can be read as soon as this returns, so that copy is never queued.
  return run_row_call(call, dst.device(), after);
}

Pending queue_stacked_rows(const Tensor& host, const Rows& rows, TensorPtrs tensors,
                           const Rows& their_rows, RowMode mode, const EventPtr& after) {
  const bool writes_host = mode == RowMode::kQueuedWrite;
  prepare_to_queue(host);
  check_stack(host, tensors, writes_host);
  const Tensor part = host.select(1, 0), &first = *tensors.front();
  RowCall call =
      writes_host
          ? RowCall(mode, {part, "self", rows, "rows"}, {first, "srcs", their_rows, "src_rows"})
          : RowCall(mode, {first, "dsts", apart_from(their_rows, tensors), "dst_rows"},
                    {part, "self", apart_from(rows, tensors), "rows"});
  call.later = tensors.slice(1);
  call.host_stride = host.stride(1);
  return run_row_call(call, first.device(), after);
}

EventPtr queue_download(const Tensor& host, const Tensor& src, const EventPtr& after) {
  prepare_to_queue(host);
  require_data(src, "src");
  require_same_shape(src, "src", host, "self");
  RowCall call = whole_call(RowMode::kQueuedWrite, host, "self", src.detach(), "src");
  return run_row_call(call, queue_device(src.device(), after), after).event;
}

Pending queue_upload(const Tensor& host, c10::Device device, const EventPtr& after) {
  prepare_to_queue(host);
  const Tensor copy = at::empty_like(host, device);
  RowCall call = whole_call(RowMode::kQueuedRead, copy, "the result", host, "self");
  return {run_row_call(call, device, after).event, {copy}};
}

}  // namespace tchk
