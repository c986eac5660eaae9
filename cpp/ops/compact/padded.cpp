#include "cpp/ops/compact/padded.h"

#include <ATen/ops/scalar_tensor.h>

#include "cpp/core/checks.h"

namespace tchk {

Padded pad_rows(const Tensor& rows, const Tensor& padding) {
  const int64_t kept = std::min(rows.size(0), padding.size(0));
  padding.narrow(0, 0, kept).copy_(rows.narrow(0, 0, kept));
  return {padding, at::scalar_tensor(rows.size(0), rows.options().dtype(at::kLong))};
}

void require_padded(const Tensor& values, const Tensor& count) {
  require_data(values, "values");
  require_data(count, "count");
  const bool has_columns =
      (values.dim() == 1 || values.dim() == 2) && (values.size(0) <= 1 || values.stride(0) == 1);
  if (!has_columns || values.is_conj() || values.is_neg() || count.dim() != 0 ||
      count.scalar_type() != at::kLong || count.device() != values.device()) {
    invalid("a Padded must keep the layout it was made with, but an alias has changed it");
  }
}

}  // namespace tchk
