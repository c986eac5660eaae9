// Finds the layouts that have a select kernel or a tiling of their own. Each function takes a
// layout in the order of `leader_of` its op.
#pragma once

#include <numeric>
#include <optional>

#include "cuda/core/tuning.h"
#include "cuda/index/row_move.h"
#include "cuda/select/select.h"

namespace tchk::kernels {

// PCIe is far slower than GPU memory, so a host operand sets the order of the visit.
inline int leader_of(const Select& op) {
  return op.host_side == HostSide::kSource ? Select::kSelected : Select::kTarget;
}

// An update whose mask picks whole rows: the dimensions that it is broadcast along.
struct RowUpdate {
  RowTensors tensors;
  MaskedRows rows;
};

// The select kernels look at the mask for every chunk, however few rows it picks. This returns
// nothing where that still costs less than listing the rows.
inline std::optional<RowUpdate> as_row_update(const Select& op, const SelectLayout& layout) {
  const bool is_large = layout.numel() * op.width >= tuning::kFewestBytesToListRows;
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
  if (run_bytes <
      (is_ragged_on_host ? tuning::kLongHostRunBytes : tuning::kShortestListedRunBytes)) {
    return std::nullopt;
  }
  return update;
}

// Whether to go by the chunks of a host operand, and not by the rows that all operands share.
inline bool follows_host_runs(const Select& op, const SelectOperands& operands,
                              const SelectLayout& piece) {
  if (op.host_side == HostSide::kNeither || operands.selected.data == nullptr) return false;
  const int64_t run_length = piece.run_length(leader_of(op));
  if (run_length * op.width < kHostLineBytes) return false;
  if (op.host_side == HostSide::kTarget) {
    // The partial host lines at the ends of a long row no longer matter.
    return run_length > piece[0].size && piece[0].size * op.width < tuning::kLongHostRunBytes;
  }
  // The chunk kernels align their chunks on the target.
  const auto skew = address_of(operands.target) ^ address_of(operands.selected.data);
  return piece.ndim() > 1 || piece[0].strides[Select::kTarget] != 1 || skew % kChunkBytes != 0;
}

// The most elements that a warp of the elementwise kernel may select and still read the target
// first. One that selects all has nothing to write back, and gains only where the target's runs end
// within sectors. Single elements at a stride are written sooner without the read.
inline int most_selected_to_blend(const Select& op, const SelectOperands& operands,
                                  const SelectLayout& piece) {
  const bool shares_sectors = op.host_side != HostSide::kTarget && piece.ndim() > 0 &&
                              piece[0].strides[Select::kTarget] * op.width <= kChunkBytes;
  if (!shares_sectors || op.writes_only_selected) return 0;
  const Layout<1> target = piece.of_operand(Select::kTarget);
  if (target.ndim() == 1 || target[0].strides[0] != 1) return kWarpSize - 1;
  const uint64_t run_ends =
      address_of(operands.target) | (target[0].size | target.stride_bits(0)) * op.width;
  return run_ends % kSectorBytes == 0 ? kWarpSize - 1 : kWarpSize;
}

// The two below take a piece whose rows are consecutive in the target.

// The dimension along which some input lies close together though it is scattered along the rows,
// or 0.
inline int transposed_dim(const SelectLayout& piece) {
  constexpr int kScattered = tuning::kTransposedStride;
  for (const int input : {Select::kSelected, Select::kOtherwise, Select::kMask}) {
    for (int d = 1; d < piece.ndim() && piece[0].strides[input] >= kScattered; ++d) {
      if (piece[d].strides[input] > 0 && piece[d].strides[input] < kScattered) return d;
    }
  }
  return 0;
}

// The outermost dimension whose planes all have the same mask and are worth filling together, or 0.
inline int repeated_dim(const SelectLayout& piece, int width) {
  if (piece[0].size * width < tuning::kShortestPlaneRowBytes) return 0;
  for (int d = piece.ndim() - 1; d > 0; --d) {
    const auto& [planes, strides] = piece[d];
    const bool lines_up = strides[Select::kTarget] * width % kSectorBytes == 0;
    if (strides[Select::kMask] == 0 && lines_up && planes >= tuning::kFewestPlanes &&
        piece.numel() / planes * width >= tuning::kSmallestPlaneBytes) {
      return d;
    }
  }
  return 0;
}

}  // namespace tchk::kernels
