#include "cpp/ops/select/engine.h"

#include "cpp/core/elements.h"
#include "cpp/core/views.h"
#include "cuda/select/select.h"

namespace tchk {
namespace {

void run_select(Launch& launch, const Tensor& target, const Tensor* mask, const Side& selected,
                const Side* otherwise, std::optional<Unselected> in_place) {
  const auto input = [&](const Side& side) {
    return kernels::SelectInput{side.tensor ? launch.read(*side.tensor) : nullptr, side.constant};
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
  // CUDA makes a copy within the host on the CPU, after a wait.
  const bool is_block = (target.is_cuda() || source.is_cuda()) && target.numel() > 1 &&
                        have_same_signs(target, source) && are_dense_alike(target, source);
  if (!is_block) return run_select(launch, target, nullptr, source, nullptr, /*in_place=*/{});
  void* bytes = launch.write(target);
  runtime::check(kernels::copy_bytes(bytes, launch.read(source), target.nbytes(), launch.stream()));
}

}  // namespace tchk
