#include "cpp/row_list.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>

#include "cpp/checks.h"
#include "cpp/elements.h"
#include "cpp/padded.h"

namespace tchk {

RowChoice::RowChoice(const RowsArg& rows, const char* name, int64_t tensor_rows,
                     const RowsArg& other)
    : name_(name) {
  list_.rows = tensor_rows;
  switch (rows.kind) {
    case RowsKind::All:
      list_.length = tensor_rows;
      list_.follows = other.kind == RowsKind::Padded;
      return;
    case RowsKind::Range:
      list_.start = rows.start;
      if (rows.end < rows.start || __builtin_sub_overflow(rows.end, rows.start, &list_.length)) {
        invalid("`", name, "` must run forward over the rows, but is ", rows.start, "..", rows.end);
      }
      return;
    case RowsKind::Slice:
      // Never written, and copied before the call returns.
      indices_ = at::from_blob(const_cast<int64_t*>(rows.slice.data()),
                               {static_cast<int64_t>(rows.slice.size())}, at::kLong);
      break;
    case RowsKind::Padded:
      require_padded(rows.indices, rows.count);
      count_ = rows.count;
      indices_ = rows.indices.dim() == 2 ? rows.indices.squeeze(1) : rows.indices;
      break;
    default:
      require_data(rows.indices, name);
      indices_ = rows.indices.resolve_neg();
  }
  if (indices_.dim() != 1) {
    invalid("`", name, "` must be one list of indices, but has shape ", indices_.sizes());
  }
  if (indices_.scalar_type() != at::kInt && indices_.scalar_type() != at::kLong) {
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

kernels::RowList RowChoice::on_host() {
  return located([](Tensor& t) { return (t = t.cpu()).const_data_ptr(); });
}

std::optional<HostPairs> pair_on_host(RowChoice& target, RowChoice& source,
                                      kernels::RowFault& fault) {
  const kernels::RowList targets = target.on_host(), sources = source.on_host();
  const int64_t count = kernels::count_pairs(targets, sources, fault);
  if (fault.kind != kernels::RowFault::kNone) return std::nullopt;

  std::vector<std::pair<int64_t, int64_t>> pairs(count);
  for (int64_t position = 0; position < count; ++position) {
    const auto [to, from] = pairs[position] = {targets[position], sources[position]};
    fault = kernels::check_pair(targets, to, sources, from, position);
    if (fault.kind != kernels::RowFault::kNone) return std::nullopt;
  }
  std::stable_sort(pairs.begin(), pairs.end(),
                   [](const auto& a, const auto& b) { return a.first < b.first; });

  const Tensor lists = at::empty({2, count}, at::kLong);
  int64_t* data = lists.mutable_data_ptr<int64_t>();
  int64_t kept = 0;
  for (int64_t i = 0; i < count; ++i) {
    if (i + 1 < count && pairs[i + 1].first == pairs[i].first) continue;
    std::tie(data[kept], data[count + kept]) = pairs[i];
    ++kept;
  }
  return HostPairs{lists[0].narrow(0, 0, kept), lists[1].narrow(0, 0, kept)};
}

}  // namespace tchk
