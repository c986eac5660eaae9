#pragma once

#include "cpp/compat.h"
#include "cpp/core/outcome.h"
#include "cpp/ops/compact/padded.h"

namespace tchk {

// Each *_out allocates its result if `out` is undefined.
Outcome<Tensor> try_nonzero(const Tensor& t);
Outcome<Tensor> try_nonzero_out(const Tensor& t, const Tensor& out);
Outcome<Tensor> try_nonzero_static(const Tensor& t, compat::StaticSize size, int64_t padding);
Outcome<Tensor> try_nonzero_static_out(const Tensor& t, compat::StaticSize size, int64_t padding,
                                       const Tensor& out);
// `t` has a bool or numeric dtype.
Outcome<Padded> try_nonzero_padded(const Tensor& t, int64_t capacity, int64_t padding);
Outcome<Tensor> try_count_nonzero(const Tensor& t, at::IntArrayRef dims);

// aten's `nonzero` is column-major on a GPU.
inline std::array<int64_t, 2> column_strides(int64_t rows) {
  return {1, std::max<int64_t>(rows, 1)};
}

// The flat positions of the true elements of `mask`, which is on a GPU with kernels. Waits.
Tensor true_positions(const Tensor& mask);
// The same in pinned memory, or undefined if there are over `most`. Takes no GPU memory. `mask` is
// reachable from `device`, and of up to kMaxWholeDims dimensions.
Tensor few_true_positions_on_host(const Tensor& mask, int64_t most, c10::Device device);

}  // namespace tchk
