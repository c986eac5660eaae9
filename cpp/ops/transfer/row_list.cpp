#include "cpp/ops/transfer/row_list.h"

#include <ATen/ops/empty.h>

#include "cpp/core/checks.h"
#include "cpp/core/elements.h"
#include "cpp/core/host_operands.h"
#include "cpp/core/views.h"
#include "cpp/ops/compact/padded.h"

namespace tchk {
namespace {

HostRows host_rows(const kernels::RowList& on_host) {
  return {static_cast<const int64_t*>(on_host.indices), on_host.start};
}

}  // namespace

RowChoice::RowChoice(const Rows& rows, const char* name, int64_t tensor_rows, const Rows& other)
    : name_(name) {
  list_.rows = tensor_rows;
  switch (rows.kind) {
    case Rows::kFrom:
      if (rows.start < 0 || rows.start > tensor_rows) {
        invalid("`", name, "` must start within the ", tensor_rows, " rows, but is ", rows.start,
                "..");
      }
      list_.start = rows.start;
      list_.length = tensor_rows - rows.start;
      list_.follows = other.kind == Rows::kPadded;
      return;
    case Rows::kRange:
      list_.start = rows.start;
      if (rows.end < rows.start || (rows.start < 0 && rows.end > INT64_MAX + rows.start)) {
        invalid("`", name, "` must run forward over the rows, but is ", rows.start, "..", rows.end);
      }
      list_.length = rows.end - rows.start;
      return;
    case Rows::kPadded:
      require_padded(rows.indices, rows.count);
      count_ = rows.count;
      indices_ = rows.indices.dim() == 2 ? rows.indices.squeeze(1) : rows.indices;
      break;
    case Rows::kList:
      require_data(rows.indices, name);
      indices_ = rows.indices.resolve_neg();
  }
  if (indices_.dim() != 1) {
    invalid("`", name, "` must be one list of indices, but has shape ", indices_.sizes());
  }
  if (!holds_indices(indices_)) {
    invalid("`", name, "` must have dtype Int or Long, but has ", indices_.scalar_type());
  }
  keep_for_current_stream(indices_);
  keep_for_current_stream(count_);
  list_.length = indices_.size(0);
  list_.index_width = width_of(indices_);
}

std::optional<kernels::RowFault> RowChoice::range_fault() const {
  if (indices_.defined() || list_.length == 0) return std::nullopt;
  const int64_t first_bad = list_.admits(list_.start) ? list_.rows - list_.start : 0;
  if (first_bad >= list_.length) return std::nullopt;
  return {{kernels::RowFault::kIndexOutOfRange, {first_bad, list_[first_bad], list_.rows}}};
}

std::optional<int64_t> RowChoice::known_length() const {
  if (count_.defined() || list_.follows) return std::nullopt;
  return list_.length;
}

template <class AddressOf>
kernels::RowList RowChoice::located(const AddressOf& address_of) {
  kernels::RowList list = list_;
  if (indices_.defined()) {
    list.indices = address_of(indices_);
    list.stride = indices_.stride(0);
  }
  if (count_.defined()) list.count = static_cast<const int64_t*>(address_of(count_));
  return list;
}

kernels::RowList RowChoice::on_device(Launch& launch) {
  return located([&](Tensor& t) { return launch.read(t = launch.snapshot(t)); });
}

kernels::RowList RowChoice::on_host(const Tensor& dst) {
  kernels::RowList list = located([&](Tensor& t) {
    if (t.is_cuda()) {
      t = pinned_empty(t.sizes(), at::kLong).copy_(t);
    } else if (t.scalar_type() != at::kLong || !t.is_contiguous() || may_overlap(t, dst)) {
      t = at::empty(t.sizes(), at::kLong).copy_(t);
    }
    return t.const_data_ptr();
  });
  list_.index_width = list.index_width = sizeof(int64_t);
  return list;
}

std::optional<kernels::RowList> RowChoice::readable() const {
  if (is_range()) return list_;
  if (indices_.is_cuda() || count_.defined()) return std::nullopt;
  kernels::RowList list = list_;
  list.indices = indices_.const_data_ptr();
  list.stride = indices_.stride(0);
  return list;
}

std::optional<HostRows> RowChoice::valid_rows(const Tensor& dst) {
  if (is_range()) return host_rows(list_);
  if (!readable()) return std::nullopt;
  const HostRows rows = host_rows(on_host(dst));
  return are_within(rows, list_.length, list_.rows) ? std::optional(rows) : std::nullopt;
}

void RowChoice::become_first_rows(int64_t tensor_rows) {
  indices_.reset();
  list_.start = 0;
  list_.rows = tensor_rows;
}

std::optional<HostPairs> pair_on_host(RowChoice& target, RowChoice& source, const Tensor& dst,
                                      kernels::RowFault& fault) {
  const kernels::RowList targets = target.on_host(dst), sources = source.on_host(dst);
  const int64_t count = kernels::count_pairs(targets, sources, fault);
  if (fault.kind != kernels::RowFault::kNone) return std::nullopt;
  const HostPairs pairs = {host_rows(targets), host_rows(sources), count,
                           /*may_repeat=*/!target.is_range()};
  if (are_within(pairs.targets, count, targets.rows) &&
      are_within(pairs.sources, count, sources.rows)) {
    return pairs;
  }
  for (int64_t at = 0; at < count && fault.kind == kernels::RowFault::kNone; ++at) {
    fault = kernels::check_pair(targets, targets[at], sources, sources[at], at);
  }
  return std::nullopt;
}

}  // namespace tchk
