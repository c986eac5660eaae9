// A row copy whose arguments have been checked, all but the values of its indices.
#pragma once

#include "cpp/ops/transfer/row_list.h"

namespace tchk {

enum class RowMode {
  kBlocking,
  // Into a HostTensor. A source in host memory is snapshotted, and so need not be pinned.
  kQueuedWrite,
  kQueuedRead,
};

// One end of the copy, with the names of its arguments.
struct RowEnd {
  const Tensor& tensor;
  const char* name;
  const Rows& rows;
  const char* rows_name;
};

// dst[targets] = src[sources], for each pair of tensors in a stack.
struct RowCall {
  RowCall(RowMode mode, const RowEnd& to, const RowEnd& from);

  size_t stack_size() const { return 1 + later.size(); }
  // The target and the source of a pair.
  std::array<Tensor, 2> pair(size_t i) const;
  void bump_versions() const;

  // The GPU that holds a tensor, or else the CPU.
  c10::Device tensor_device() const { return dst.is_cuda() ? dst.device() : src.device(); }
  // The same, counting the indices too.
  c10::Device any_device() const;

  // Set if a range leaves its tensor.
  std::optional<kernels::RowFault> range_fault() const;
  int64_t max_pairs() const { return kernels::max_pairs(targets.outline(), sources.outline()); }
  bool is_of_ranges() const { return targets.is_range() && sources.is_range(); }

  // These two come once the ranges are known to be sound.
  // The rows of `t` that a range picks.
  Tensor range_of(const Tensor& t, const RowChoice& range) const;
  // Replaces a source on the CPU by just the rows that are copied, so that its snapshot is small.
  void cut_source_down();

  RowMode mode;
  // The first pair.
  Tensor dst;
  Tensor src;
  RowChoice targets;
  RowChoice sources;
  // Each later pair has one of these, and a part of the HostTensor that lies `host_stride` elements
  // past the part before.
  TensorPtrs later;
  int64_t host_stride = 0;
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
