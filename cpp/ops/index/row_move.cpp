#include "cpp/ops/index/row_move.h"

#include "cpp/core/elements.h"
#include "cpp/core/host_operands.h"
#include "cpp/core/views.h"
#include "cpp/runtime/stream.h"

namespace tchk {

kernels::RowTensors row_tensors(Launch& launch, const Tensor& dst, const Tensor& src) {
  return {launch.write(dst),
          launch.read(src),
          {dst.stride(0), src.stride(0)},
          layout_of(dst.sizes(), {&dst, &src}, /*skipped_dims=*/1),
          width_of(dst),
          sign_flip(dst, src).value(),
          host_side_of(dst, &src)};
}

void move_listed_rows(Launch& launch, const Tensor& dst, const Tensor& src, const Tensor& list,
                      Listed listed) {
  const kernels::RowTensors tensors = row_tensors(launch, dst, src);
  kernels::TrustedPairs pairs;
  pairs.length = list.size(0);
  (listed == Listed::kTargets ? pairs.targets : pairs.sources) =
      static_cast<const int64_t*>(launch.read(list));
  runtime::check(kernels::move_rows({tensors}, pairs, launch.stream()));
}

}  // namespace tchk
