#include "cpp/ops/transfer/rows.h"

#include <ATen/ops/empty_like.h>

#include "cpp/core/checks.h"
#include "cpp/core/dispatcher.h"
#include "cpp/ops/transfer/direct_rows.h"
#include "cpp/ops/transfer/host_tensor.h"
#include "cpp/ops/transfer/staged_rows.h"

namespace tchk {
namespace {

Report copy_rows_and_wait(RowJob& job) {
  if (job.any_device().is_cuda()) runtime::announce_wait();
  if (const auto fault = job.range_fault()) return report_of(*fault);
  const bool is_direct =
      can_copy_directly(job, job.tensor_device(), RowMode::kBlocking) && !is_quicker_staged(job);
  Report report = is_direct ? copy_directly(job) : copy_staged(job);
  if (!has_fault(report)) bump_version(job.dst);
  return report;
}

// Queues the copy on `device` if it can, and otherwise waits and copies.
Pending copy_rows_after(RowJob& job, const EventPtr& after, c10::Device device, RowMode mode) {
  if (const auto fault = job.range_fault()) return {after, report_of(*fault)};
  if (mode == RowMode::kQueuedWrite && job.src.is_cpu() && device.is_cuda()) cut_source_down(job);
  if (!can_copy_directly(job, device, mode)) {
    if (after) after->synchronize();
    return {nullptr, copy_rows_and_wait(job)};
  }
  Launch launch(device);
  if (after) runtime::make_stream_wait(device, *after);
  Report report = queue_directly(launch, job, mode);
  // The GPU has yet to check the indices, so `dst` has to count as changed.
  bump_version(job.dst);
  return {launch.record(), std::move(report)};
}

// As one row, so that a tensor of no dimensions will do.
RowJob whole_job(const Tensor& dst, const char* dst_name, const Tensor& src, const char* src_name) {
  return {{dst.unsqueeze(0), dst_name, {}, ""}, {src.unsqueeze(0), src_name, {}, ""}};
}

}  // namespace

Pending copy_rows(const Tensor& dst, const Rows& dst_rows, const Tensor& src,
                  const Rows& src_rows) {
  RowJob job({dst, "dst", dst_rows, "dst_rows"}, {src, "src", src_rows, "src_rows"});
  runtime::refuse_in_capture("reports bad indices to the host");
  return {nullptr, copy_rows_and_wait(job)};
}

Pending queue_write_rows(const Tensor& host, const Rows& rows, const Tensor& src,
                         const Rows& src_rows, const EventPtr& after) {
  prepare_to_queue(host);
  RowJob job({host, "self", rows, "rows"}, {src, "src", src_rows, "src_rows"});
  return copy_rows_after(job, after, queue_device(job.any_device(), after), RowMode::kQueuedWrite);
}

Pending queue_read_rows(const Tensor& host, const Rows& rows, const Tensor& dst,
                        const Rows& dst_rows, const EventPtr& after) {
  prepare_to_queue(host);
  RowJob job({dst, "dst", dst_rows, "dst_rows"}, {host, "self", rows, "rows"});
  // A `dst` on the CPU can be read as soon as this returns, so that copy is never queued.
  return copy_rows_after(job, after, dst.device(), RowMode::kQueuedRead);
}

EventPtr queue_download(const Tensor& host, const Tensor& src, const EventPtr& after) {
  prepare_to_queue(host);
  require_data(src, "src");
  require_same_shape(src, "src", host, "self");
  RowJob job = whole_job(host, "self", src.detach(), "src");
  return copy_rows_after(job, after, queue_device(src.device(), after), RowMode::kQueuedWrite)
      .event;
}

Pending queue_upload(const Tensor& host, c10::Device device, const EventPtr& after) {
  prepare_to_queue(host);
  const Tensor copy = at::empty_like(host, device);
  RowJob job = whole_job(copy, "the result", host, "self");
  return {copy_rows_after(job, after, device, RowMode::kQueuedRead).event, {copy}};
}

}  // namespace tchk
