// Finds the layouts that have a select kernel or a tiling of their own. Each function takes a
// layout in the order of `leader_of` its op.
#pragma once

#include <numeric>
#include <optional>

#include "cuda/index/row_move.h"
#include "cuda/select/select.h"
#include "cuda/select/tiling.h"
#include "cuda/select/tuning.h"

namespace tchk::kernels {

// PCIe is far slower than GPU memory, so a host operand sets the order of the visit.
inline int leader_of(const Select& op) {
  return op.host_side == HostSide::kSource ? Select::kSelected : Select::kTarget;
}

// Whether the kernels of vectors.cuh can take it.
inline bool has_long_runs(const SelectLayout& layout, const void* target, int width) {
  return RunTiling<Select::kOperands>::suits(layout, target, width, tuning::min_select_run(width));
}

// A new result is a map, unless an operand is broadcast over long runs, as a mask is in attention.
// Little is read then, which leaves too little time to locate each slot by itself: the map engine
// takes a third longer.
inline bool is_left_to_map(const Select& op, const SelectOperands& operands,
                           const SelectLayout& piece) {
  if (op.in_place || operands.mask == nullptr) return false;
  if (!has_long_runs(piece, operands.target, op.width)) return true;
  const void* const data[] = {operands.target, operands.mask, operands.selected.data,
                              operands.otherwise.data};
  bool is_dense = true;
  for (int i = 0; i < Select::kOperands; ++i) {
    if (piece[0].strides[i] > 1) return true;
    is_dense &= data[i] == nullptr || piece.is_consecutive(i);
  }
  return is_dense;
}

// An update whose mask picks whole rows: the dimensions that it is broadcast along.
struct RowUpdate {
  RowTensors tensors;
  MaskedRows rows;
};

// The select kernels look at the mask for every vector, however few rows it picks. This returns
// nothing where that still costs less than listing the rows.
inline std::optional<RowUpdate> as_row_update(const Select& op, const SelectLayout& layout) {
  const bool is_large = layout.numel() * op.width >= tuning::kMinBytesToListRows;
  if (!op.in_place || !(is_large || op.writes_only_selected)) return std::nullopt;

  const SelectOperands& operands = op.operands;
  RowUpdate update;
  RowTensors& tensors = update.tensors;
  for (int d = 0; d < layout.ndim(); ++d) {
    const auto& [size, strides] = layout[d];
    const int64_t target = strides[Select::kTarget], source = strides[Select::kSelected];
    if (strides[Select::kMask] == 0) {
      tensors.row.push(size, {target, source});
    } else {
      update.rows.layout.push(size, {target, source, strides[Select::kMask]});
      tensors.row_strides[0] = std::gcd(tensors.row_strides[0], target);
      tensors.row_strides[1] = std::gcd(tensors.row_strides[1], source);
    }
  }
  // Listing a row costs about as much as looking at a few elements.
  if (tensors.row.numel() <= 2 || update.rows.layout.ndim() > kMaxWholeDims) return std::nullopt;
  update.rows.mask = operands.mask;
  tensors.target = operands.target;
  tensors.source = operands.selected.data;
  tensors.width = op.width;
  tensors.flip = tensors.source ? operands.sign_flip : operands.selected.constant;
  tensors.host_side = op.host_side;
  if (op.writes_only_selected) return update;

  const bool is_simple_run = layout[0].strides[Select::kMask] == 0 &&
                             layout[0].strides[Select::kTarget] == 1 &&
                             layout[0].strides[Select::kSelected] <= 1;
  const int64_t run_bytes = is_simple_run ? layout[0].size * op.width : 0;
  const int host = op.host_side == HostSide::kSource ? RowTensors::kSource : RowTensors::kTarget;
  const bool is_ragged_on_host = op.host_side != HostSide::kNeither &&
                                 (tensors.address_bits(host) | run_bytes) % kHostLineBytes != 0;
  if (run_bytes < (is_ragged_on_host ? tuning::kLongHostRunBytes : tuning::kMinListedRunBytes)) {
    return std::nullopt;
  }
  return update;
}

// Whether to go by the vectors of a host operand, and not by the runs that all operands share.
inline bool follows_host_runs(const Select& op, const SelectOperands& operands,
                              const SelectLayout& piece) {
  if (op.host_side == HostSide::kNeither || operands.selected.data == nullptr) return false;
  const int64_t run_length = piece.run_length(leader_of(op));
  if (run_length * op.width < kHostLineBytes) return false;
  if (op.host_side == HostSide::kTarget) {
    // The partial host lines at the ends of a long run no longer matter.
    return run_length > piece[0].size && piece[0].size * op.width < tuning::kLongHostRunBytes;
  }
  // The vector kernels align their vectors on the target.
  const auto skew = address_of(operands.target) ^ address_of(operands.selected.data);
  return piece.ndim() > 1 || piece[0].strides[Select::kTarget] != 1 || skew % kVectorBytes != 0;
}

// Whether the elementwise kernel may write unselected elements back, and would gain from that.
inline bool may_blend(const Select& op, const SelectLayout& piece) {
  return !op.writes_only_selected && op.host_side != HostSide::kTarget && piece.ndim() > 0 &&
         piece[0].strides[Select::kTarget] * op.width <= kVectorBytes;
}

// The outermost dimension whose planes all have the same mask and are worth filling together, or 0.
// The piece has long runs.
inline int repeated_dim(const SelectLayout& piece, int width) {
  if (piece[0].size * width < tuning::kMinPlaneRunBytes) return 0;
  for (int d = piece.ndim() - 1; d > 0; --d) {
    const auto& [planes, strides] = piece[d];
    const bool lines_up = strides[Select::kTarget] * width % kSectorBytes == 0;
    if (strides[Select::kMask] == 0 && lines_up && planes >= tuning::kMinPlanes &&
        piece.numel() / planes * width >= tuning::kMinPlaneBytes) {
      return d;
    }
  }
  return 0;
}

}  // namespace tchk::kernels
