// The transfer family's functions in Rust.
#include <ATen/ops/from_blob.h>

#include "cpp/bridge/casts.h"
#include "cpp/bridge/entry.h"
#include "cpp/core/checks.h"
#include "cpp/core/elements.h"
#include "cpp/ops/compact/padded.h"
#include "cpp/ops/transfer/changes.h"
#include "cpp/ops/transfer/host_tensor.h"
#include "cpp/ops/transfer/masked_copy.h"
#include "cpp/ops/transfer/padded_download.h"
#include "cpp/ops/transfer/pinned.h"
#include "cpp/ops/transfer/rows.h"
#include "cpp/ops/transfer/whole.h"

namespace tchk::bridge {
namespace {

// For a tensor that the call's Entry does not list.
const Tensor& settled(const Tensor& t) {
  deferred::settle(t, /*is_written=*/false, nullptr);
  return t;
}

Rows to_rows(const RowsArg& rows) {
  switch (rows.kind) {
    case RowsKind::From:
      return {Rows::kFrom, rows.start};
    case RowsKind::Range:
      return {Rows::kRange, rows.start, rows.end};
    case RowsKind::Slice:
      // Never written, and copied before the call returns.
      return {Rows::kList, 0, 0,
              at::from_blob(const_cast<int64_t*>(rows.slice.data()),
                            {static_cast<int64_t>(rows.slice.size())}, at::kLong)};
    case RowsKind::Padded:
      return {Rows::kPadded, 0, 0, settled(rows.indices), settled(rows.count)};
    default:
      return {Rows::kList, 0, 0, settled(rows.indices)};
  }
}

}  // namespace

void masked_copy_(const Tensor& dst, const Tensor& mask, const Tensor& src) {
  const Entry entry(TCHK_OP("masked_copy_"), {&dst, &mask, &src});
  run_masked_copy({dst, mask, src});
}

EventPtr queue_masked_copy(const Tensor& host, const Tensor& mask, const Tensor& src,
                           const EventPtr& after) {
  const Entry entry(TCHK_OP("HostTensor::masked_copy_"), {&mask, &src});
  return tchk::queue_masked_copy(host, mask, src, after);
}

Queued copy_rows_(const Tensor& dst, const RowsArg& dst_rows, const Tensor& src,
                  const RowsArg& src_rows) {
  const Entry entry(TCHK_OP("copy_rows_"), {&dst, &src});
  return queued(copy_rows(dst, to_rows(dst_rows), src, to_rows(src_rows)));
}

Queued queue_write_rows(const Tensor& host, const RowsArg& rows, const Tensor& src,
                        const RowsArg& src_rows, const EventPtr& after) {
  const Entry entry(TCHK_OP("HostTensor::write_rows"), {&src});
  return queued(tchk::queue_write_rows(host, to_rows(rows), src, to_rows(src_rows), after));
}

Queued queue_read_rows(const Tensor& host, const RowsArg& rows, const Tensor& dst,
                       const RowsArg& dst_rows, const EventPtr& after) {
  const Entry entry(TCHK_OP("HostTensor::read_rows"), {&dst});
  return queued(tchk::queue_read_rows(host, to_rows(rows), dst, to_rows(dst_rows), after));
}

Queued queue_write_rows_all(const Tensor& host, const RowsArg& rows, TensorsArg srcs_arg,
                            const RowsArg& src_rows, const EventPtr& after) {
  const auto srcs = to_pointers(srcs_arg);
  const Entry entry(TCHK_OP("HostTensor::write_rows_all"), srcs);
  return queued(queue_stacked_rows(host, to_rows(rows), srcs, to_rows(src_rows),
                                   RowMode::kQueuedWrite, after));
}

Queued queue_read_rows_all(const Tensor& host, const RowsArg& rows, TensorsArg dsts_arg,
                           const RowsArg& dst_rows, const EventPtr& after) {
  const auto dsts = to_pointers(dsts_arg);
  const Entry entry(TCHK_OP("HostTensor::read_rows_all"), dsts);
  return queued(queue_stacked_rows(host, to_rows(rows), dsts, to_rows(dst_rows),
                                   RowMode::kQueuedRead, after));
}

EventPtr queue_download(const Tensor& host, const Tensor& src, const EventPtr& after) {
  const Entry entry(TCHK_OP("HostTensor::copy_"), {&src});
  return tchk::queue_download(host, src, after);
}

Queued queue_upload(const Tensor& host, int64_t device, const EventPtr& after) {
  const Entry entry(TCHK_OP("HostTensor::to_device"), {});
  return queued(tchk::queue_upload(host, device_of(device), after));
}

std::unique_ptr<Receipt> new_receipt() { return std::make_unique<Receipt>(); }

Queued changes(const Tensor& current, const Tensor& base, int64_t capacity, Receipt& receipt) {
  const Entry entry(TCHK_OP("changes"), {&current, &base});
  return queued(find_changes({&current}, {&base}, capacity, /*is_list=*/false, receipt));
}

Queued changes_all(TensorsArg currents_arg, TensorsArg bases_arg, int64_t capacity,
                   Receipt& receipt) {
  const auto currents = to_pointers(currents_arg), bases = to_pointers(bases_arg);
  auto operands = currents;
  operands.append(bases);
  const Entry entry(TCHK_OP("changes_all"), operands);
  return queued(find_changes(currents, bases, capacity, /*is_list=*/true, receipt));
}

void apply_changes(const Tensor& target, const Tensor& indices, const Tensor& values) {
  const Entry entry(TCHK_OP("Changes::apply"), {&target});
  tchk::apply_changes(target, settled(indices), settled(values));
}

Queued to_host(const Tensor& t) {
  const Entry entry(TCHK_OP("to_host"), {&t});
  return queued(download_all({&t}, "t"));
}

Queued to_host_all(TensorsArg ts_arg) {
  const auto ts = to_pointers(ts_arg);
  const Entry entry(TCHK_OP("to_host_all"), ts);
  return queued(download_all(ts, "ts"));
}

BoxedTensor to_device(const Tensor& t, int64_t device) {
  const Entry entry(TCHK_OP("to_device"), {&t});
  require_data(t, "t");
  return boxed(copy_to_device(t, device_of(device)));
}

BoxedTensors to_device_all(TensorsArg ts_arg, int64_t device) {
  const auto ts = to_pointers(ts_arg);
  const Entry entry(TCHK_OP("to_device_all"), ts);
  return boxed(copy_all_to_device(ts, device_of(device)));
}

int64_t read_count(const Tensor& values, const Tensor& count) {
  const Entry entry(TCHK_OP("Padded::trim"), {&count});
  require_padded(values, count);
  return tchk::read_count(count);
}

Queued padded_to_host(const Tensor& values, const Tensor& count) {
  const Entry entry(TCHK_OP("Padded::to_host"), {&values, &count});
  require_padded(values, count);
  return queued(download_padded(values, count));
}

BoxedTensor pinned_zeros(SizeArg size, int32_t kind) {
  const Entry entry(TCHK_OP("pinned_zeros"), {});
  const auto dtype = static_cast<at::ScalarType>(kind);
  if (!is_bool_or_numeric(dtype)) invalid("`kind` must be a numeric or bool dtype, but is ", dtype);
  return boxed(tchk::pinned_zeros(to_sizes(size, dtype), dtype));
}

void pin_(const Tensor& t) {
  const Entry entry(TCHK_OP("pin_"), {});
  pin_in_place(t);
}

void adopt_host_tensor(const Tensor& t) {
  const Entry entry(TCHK_OP("HostTensor::new"), {});
  pin_in_place(t);
}

void prepare_to_queue(const Tensor& host) { tchk::prepare_to_queue(host); }

void prepare_to_drop(const Tensor& host, const EventPtr& last) {
  tchk::prepare_to_drop(host, last);
}

const uint8_t* lend_elements(const Tensor& host, int32_t kind) {
  return tchk::lend_elements(host, static_cast<at::ScalarType>(kind));
}

uint8_t* lend_elements_to_write(const Tensor& host, int32_t kind) {
  return tchk::lend_elements_to_write(host, static_cast<at::ScalarType>(kind));
}

}  // namespace tchk::bridge
