#include "cpp/ops/transfer/row_job.h"

#include <ATen/ops/empty.h>

#include <cstring>

#include "cpp/core/checks.h"

namespace tchk {
namespace {

// Checks the two tensors, and returns the number of rows of `dst`.
int64_t checked_rows(const RowEnd& dst, const RowEnd& src) {
  require_copyable(dst.tensor, dst.name, src.tensor, src.name);
  for (const RowEnd* end : {&dst, &src}) {
    if (end->tensor.dim() == 0) invalid("`", end->name, "` must have rows, but has no dimensions");
  }
  const at::IntArrayRef dst_row = dst.tensor.sizes().slice(1),
                        src_row = src.tensor.sizes().slice(1);
  if (dst_row != src_row) {
    invalid("`", src.name, "` must have rows of the shape of `", dst.name, "`'s, ", dst_row,
            ", but they have shape ", src_row);
  }
  return dst.tensor.size(0);
}

}  // namespace

RowJob::RowJob(const RowEnd& to, const RowEnd& from)
    : dst(to.tensor),
      src(from.tensor),
      targets(to.rows, to.rows_name, checked_rows(to, from), from.rows),
      sources(from.rows, from.rows_name, src.size(0), to.rows) {
  const auto wanted = targets.known_length(), given = sources.known_length();
  if (wanted && given && *wanted != *given) {
    invalid("`", sources.name(), "` must list as many rows as `", targets.name(), "`, ", *wanted,
            ", but lists ", *given);
  }
}

c10::Device RowJob::any_device() const {
  if (tensor_device().is_cuda()) return tensor_device();
  return targets.device().is_cuda() ? targets.device() : sources.device();
}

std::optional<kernels::RowFault> RowJob::range_fault() const {
  const auto fault = targets.range_fault();
  return fault ? fault : sources.range_fault();
}

Tensor RowJob::range_of(const Tensor& t, const RowChoice& range) const {
  const int64_t length = std::min(most_pairs(), range.outline().length);
  return length == t.size(0) ? t : t.narrow(0, length > 0 ? range.outline().start : 0, length);
}

Report report_of(const kernels::RowFault& fault) {
  if (fault.kind == kernels::RowFault::kNone) return {};
  const Tensor words = at::empty({kFaultWords}, at::kLong);
  std::memcpy(words.mutable_data_ptr(), &fault, sizeof(fault));
  return {words};
}

bool has_fault(const Report& report) {
  return !report.empty() && *report[0].const_data_ptr<int64_t>() != kernels::RowFault::kNone;
}

}  // namespace tchk
