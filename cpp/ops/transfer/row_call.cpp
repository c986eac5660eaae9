#include "cpp/ops/transfer/row_call.h"

#include <ATen/ops/empty.h>

#include <cstring>

#include "cpp/core/checks.h"
#include "cpp/core/dispatcher.h"
#include "cpp/core/elements.h"
#include "cpp/core/views.h"
#include "cpp/ops/transfer/row_batches.h"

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

RowCall::RowCall(RowMode how, const RowEnd& to, const RowEnd& from)
    : mode(how),
      dst(to.tensor),
      src(from.tensor),
      targets(to.rows, to.rows_name, checked_rows(to, from), from.rows),
      sources(from.rows, from.rows_name, src.size(0), to.rows) {
  const auto wanted = targets.known_length(), given = sources.known_length();
  if (wanted && given && *wanted != *given) {
    invalid("`", sources.name(), "` must list as many rows as `", targets.name(), "`, ", *wanted,
            ", but lists ", *given);
  }
}

std::array<Tensor, 2> RowCall::pair(size_t i) const {
  if (i == 0) return {dst, src};
  const Tensor& first = mode == RowMode::kQueuedWrite ? dst : src;
  const Tensor part =
      first.as_strided(first.sizes(), first.strides(), first.storage_offset() + i * host_stride);
  if (mode == RowMode::kQueuedWrite) return {part, *later[i - 1]};
  return {*later[i - 1], part};
}

void RowCall::bump_versions() const {
  bump_version(dst);
  if (mode != RowMode::kQueuedRead) return;
  for (const Tensor* t : later) bump_version(*t);
}

c10::Device RowCall::any_device() const {
  if (tensor_device().is_cuda()) return tensor_device();
  return targets.device().is_cuda() ? targets.device() : sources.device();
}

std::optional<kernels::RowFault> RowCall::range_fault() const {
  const auto fault = targets.range_fault();
  return fault ? fault : sources.range_fault();
}

Tensor RowCall::range_of(const Tensor& t, const RowChoice& range) const {
  const int64_t length = max_pairs();
  return length == t.size(0) ? t : t.narrow(0, length > 0 ? range.outline().start : 0, length);
}

void RowCall::cut_source_down() {
  const int64_t length = max_pairs();
  // A count on the GPU may overrun an open range, and its fault has to name the tensor's own rows.
  if (length >= src.size(0) || length > sources.outline().length) return;
  const auto rows = sources.valid_rows(dst);
  if (!rows) return;
  if (sources.is_range()) {
    src = range_of(src, sources);
  } else {
    const Tensor gathered = staging_for(src, length);
    move_rows_on_host(stored_bits(gathered), stored_bits(src), {{}, *rows, length});
    src = with_signs_of(src, gathered);
    is_source_a_snapshot = true;
  }
  sources.become_first_rows(length);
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
