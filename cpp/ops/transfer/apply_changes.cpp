#include <ATen/ops/empty.h>

#include "cpp/core/checks.h"
#include "cpp/core/dispatcher.h"
#include "cpp/core/host_operands.h"
#include "cpp/core/parallel.h"
#include "cpp/core/views.h"
#include "cpp/ops/transfer/changes.h"
#include "cpp/ops/transfer/whole.h"
#include "cpp/runtime/capture.h"

namespace tchk {
namespace {

void check_changes(const Tensor& target, const Tensor& indices, const Tensor& values) {
  require_copyable(target, "target", values, "values");
  require_data(indices, "indices");
  if (!indices.is_cpu() || indices.scalar_type() != at::kLong || indices.dim() != 1) {
    invalid("`indices` must be one list of dtype Long on the CPU, but has shape ", indices.sizes(),
            " and dtype ", indices.scalar_type(), " on ", indices.device());
  }
  require_same_shape(values, "values", indices, "indices");
  require_same_device(values, "values", indices, "indices");
}

// Where each position lies in the memory of `target`. They are in pinned memory if that is a GPU's.
Tensor offsets_in(const Tensor& target, const Tensor& indices) {
  const int64_t count = indices.numel(), elements = target.numel();
  const Tensor list = indices.resolve_neg().contiguous();
  const Tensor offsets =
      target.is_cuda() ? pinned_empty({count}, at::kLong) : at::empty({count}, at::kLong);
  const int64_t* positions = list.const_data_ptr<int64_t>();
  int64_t* found = offsets.mutable_data_ptr<int64_t>();
  const kernels::Layout<1> layout = layout_of(target);
  run_tasks(tasks_for(offsets.nbytes()), [&](Task task) {
    for (int64_t at = task.begin(count); at < task.end(count); ++at) {
      int64_t rest = positions[at], offset = 0;
      if (rest >= elements || rest <= (at > 0 ? std::max<int64_t>(positions[at - 1], -1) : -1)) {
        invalid("`indices` must ascend within the ", elements, " elements of `target`, but has ",
                rest, " at position ", at);
      }
      for (int d = 0; d + 1 < layout.ndim(); rest /= layout[d++].size) {
        offset += rest % layout[d].size * layout[d].strides[0];
      }
      found[at] = rest > 0 ? offset + rest * layout[layout.ndim() - 1].strides[0] : offset;
    }
  });
  return offsets;
}

}  // namespace

void apply_changes(const Tensor& target, const Tensor& indices, const Tensor& values) {
  check_changes(target, indices, values);
  runtime::refuse_in_capture("touches host memory");
  if (indices.numel() == 0) return;
  Tensor offsets = offsets_in(target, indices), bits = bits_to_store(target, values);
  if (target.is_cuda()) {
    offsets = offsets.to(target.device(), at::kLong, /*non_blocking=*/true);
    bits = copy_to_device(bits, target.device());
  }
  // This view covers any gaps too, but no offset lies in one.
  stored_bits(target)
      .as_strided({layout_of(target).reach(0) + 1}, {1})
      .index_copy_(0, offsets, bits);
  bump_version(target);
}

}  // namespace tchk
