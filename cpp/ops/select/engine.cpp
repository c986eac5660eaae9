#include "cpp/ops/select/engine.h"

#include "cpp/core/elements.h"
#include "cpp/core/host_operands.h"
#include "cpp/core/views.h"
#include "cpp/runtime/stream.h"
#include "cuda/select/select.h"

namespace tchk {
namespace {

void run_select(Launch& launch, const Tensor& target, const Tensor* mask, const Side& selected,
                const Side* otherwise, std::optional<Unselected> in_place) {
  const auto input = [&](const Side& side) {
    return kernels::TensorOrConstant{side.tensor ? launch.read(*side.tensor) : nullptr,
                                     side.constant};
  };
  kernels::Select op;
  // First, because a write can move a storage that an input shares.
  op.operands.target = launch.write(target);
  if (mask) op.operands.mask = static_cast<const uint8_t*>(launch.read(*mask));
  op.operands.selected = input(selected);
  if (otherwise) op.operands.otherwise = input(*otherwise);
  if (selected.tensor) op.operands.sign_flip = sign_flip(target, *selected.tensor).value();
  op.layout = layout_of(target.sizes(),
                        {&target, mask, selected.tensor, otherwise ? otherwise->tensor : nullptr});
  op.width = width_of(target);
  op.in_place = in_place.has_value();
  op.writes_only_selected = in_place == Unselected::kUntouched;
  op.host_side = host_side_of(target, selected.tensor);
  runtime::check(kernels::select(op, launch.stream()));
}

}  // namespace

void launch_select(Launch& launch, const Tensor& target, const Tensor& mask, const Side& selected,
                   const Side& otherwise) {
  run_select(launch, target, &mask, selected, &otherwise, /*in_place=*/{});
}

void launch_update(Launch& launch, const Tensor& target, const Tensor& mask, const Side& selected,
                   Unselected unselected) {
  run_select(launch, target, &mask, selected, nullptr, unselected);
}

void launch_copy(Launch& launch, const Tensor& target, const Tensor& source) {
  const bool keeps_bits = have_same_signs(target, source);
  // CUDA makes a copy within the host on the CPU, after a wait.
  const bool is_block = (target.is_cuda() || source.is_cuda()) && target.numel() > 1 &&
                        are_dense_alike(target, source);
  if (!keeps_bits || !(is_block || (target.is_cuda() && source.is_cuda()))) {
    return run_select(launch, target, nullptr, source, nullptr, /*in_place=*/{});
  }
  void* to = launch.write(target);
  const void* from = launch.read(source);
  runtime::check(is_block ? kernels::copy_bytes(to, from, target.nbytes(), launch.stream())
                          : kernels::copy(to, from, layout_of(target.sizes(), {&target, &source}),
                                          width_of(target), launch.stream()));
}

}  // namespace tchk
