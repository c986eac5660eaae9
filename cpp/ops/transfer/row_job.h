// A row copy whose arguments have been checked, all but the values of its indices.
#pragma once

#include "cpp/ops/transfer/row_list.h"

namespace tchk {

// One end of the copy, with the names of its arguments.
struct RowEnd {
  const Tensor& tensor;
  const char* name;
  const Rows& rows;
  const char* rows_name;
};

// dst[targets] = src[sources]
struct RowJob {
  RowJob(const RowEnd& to, const RowEnd& from);

  // The GPU that holds a tensor, or else the CPU.
  c10::Device tensor_device() const { return dst.is_cuda() ? dst.device() : src.device(); }
  // The same, counting the indices too.
  c10::Device any_device() const;

  // Set if a range leaves its tensor.
  std::optional<kernels::RowFault> range_fault() const;
  int64_t most_pairs() const { return kernels::most_pairs(targets.outline(), sources.outline()); }
  bool is_range_copy() const { return targets.is_range() && sources.is_range(); }

  // The side that is on the host, if just one is.
  const Tensor& host_tensor() const { return dst.is_cpu() ? dst : src; }
  const RowChoice& host_rows() const { return dst.is_cpu() ? targets : sources; }

  // The rows of `t` that a range picks.
  Tensor range_of(const Tensor& t, const RowChoice& range) const;

  Tensor dst;
  Tensor src;
  RowChoice targets;
  RowChoice sources;
  // Whether `src` has been replaced by a pinned copy that nothing else holds.
  bool is_source_a_snapshot = false;
};

// A copy's report is one host tensor that holds a RowFault once the work is done. A copy that is
// known to be sound has none.
using Report = std::vector<Tensor>;

constexpr int64_t kFaultWords = sizeof(kernels::RowFault) / sizeof(int64_t);

Report report_of(const kernels::RowFault& fault);
bool has_fault(const Report& report);

}  // namespace tchk
