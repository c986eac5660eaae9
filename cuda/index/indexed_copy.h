// A copy in which an index gives one coordinate of the source (a gather) or of the target (a
// scatter). Every op of the index family is one.
//
// The layout is over the elements that move, and leaves that coordinate at 0. Take
// `out[i][j] = t[index[i]][j]`, with three indices and rows of 16:
//
//              size   target   source   index
//   j           16       1        1       0
//   i            3      16        0       1
//   pick stride          0       16
//
// An element's offset is the layout's, plus its index times the pick stride.
#pragma once

#include "cuda/core/layout.h"

namespace tchk::kernels {

// The last three count a negative index from the end, as aten's do. picker.cuh names them in
// this order.
enum class IndexOp : uint8_t {
  kIndexSelect,
  kGather,
  kIndexCopy,
  kScatter,
  kIndex,
  kIndexPut,
  kIndexFill,
};

struct IndexedCopy {
  enum Operand { kTarget, kSource, kIndex, kOperands };
  using Shape = Layout<kOperands>;

  explicit IndexedCopy(IndexOp op) : op(op) {}

  bool wraps() const { return op >= IndexOp::kIndex; }

  IndexOp op;
  // Apart from the other two. It overlaps itself only where an index repeats.
  void* target = nullptr;
  // Null to write `value`, which is otherwise zero.
  const void* source = nullptr;
  Pattern value;
  int width = 0;
  // Of 32-bit or 64-bit integers.
  const void* index = nullptr;
  int index_width = 0;
  // Of up to kMaxWholeDims dimensions.
  Shape layout;
  // Of the target and the source. At most one is not zero.
  int64_t pick_strides[2] = {};
  // The length of the indexed dimension.
  int64_t bound = 0;
};

// An index out of range moves nothing. It is printed, and fails a device assert.
TCHK_LAUNCHER(copy_indexed(const IndexedCopy& copy, Stream stream));

}  // namespace tchk::kernels
