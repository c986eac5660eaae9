// target = mask ? selected : otherwise. The mask is read first, and the operands mostly
// only where it picks from them.
#pragma once

#include "cuda/map/map.h"

namespace tchk::kernels {

struct SelectOperands {
  void* target = nullptr;
  // Any non-zero byte is true. With no mask every element is selected.
  const uint8_t* mask = nullptr;
  TensorOrConstant selected;
  TensorOrConstant otherwise;
  // XORed into the elements of a selected tensor, to apply a lazy conjugation or negation on the
  // way.
  Pattern sign_flip;
};

struct Select {
  // The order of the operands in `layout`.
  enum Operand { kTarget, kMask, kSelected, kOtherwise, kOperands };

  SelectOperands operands;
  Layout<kOperands> layout;
  int width = 0;
  // Unselected elements keep their value, and `otherwise` is ignored.
  bool in_place = false;
  // In place, they are not even written back, so another stream may be writing them. That is slower
  // where the mask splits sectors.
  bool writes_only_selected = false;
  HostSide host_side = HostSide::kNeither;
};

using SelectLayout = Layout<Select::kOperands>;

// An input may be the target itself. Apart from that, the target overlaps no operand.
TCHK_LAUNCHER(select(const Select& op, Stream stream));

}  // namespace tchk::kernels
