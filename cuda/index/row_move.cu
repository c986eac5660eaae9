// The two kernels that move rows. row_plan.h says how they share the work.
#include "cuda/index/row_move.h"

#include <numeric>
#include <optional>

#include "cuda/core/bands.h"
#include "cuda/index/pace.cuh"
#include "cuda/index/row_finders.cuh"
#include "cuda/index/tuning.h"

namespace tchk::kernels {
namespace {

// Calls `visit` with the slot that `slots` was planned for. Indexed rows come here only to be moved
// in vectors, and stacked ones only in units of a vector, so their other kernels need not be built.
template <class Finder, class Visit>
Status with_slot_for(const RowSlots& slots, const Visit& visit) {
  if constexpr (std::is_same_v<Finder, IndexedFinder>) {
    return with_bits_among<1, 2, 4>(slots.unit,
                                    [&](auto bits) { return visit(VectorSlot<decltype(bits)>()); });
  } else if constexpr (std::is_same_v<Finder, StackedFinder>) {
    return visit(UnitSlot<Bits<kVectorBytes>>());
  } else {
    return with_slot(slots, visit);
  }
}

// Within the GPU, or under a mask, each block takes a tile of rows and slots.
namespace tiled {

constexpr int kThreads = tuning::kRowTileThreads;

// Puts the tile's rows that move in `list`, in order, and returns their number.
template <class Finder>
__device__ __forceinline__ int list_rows(const RowMove& move, const Finder& finder,
                                         const RowTiles::Tile& tile, int rows, RowAddresses* list) {
  constexpr int kPerThread = RowTiles::kMaxRows / kThreads;
  const int64_t length = finder.length();
  RowAddresses found[kPerThread];
  bool moves[kPerThread];
#pragma unroll
  for (int k = 0; k < kPerThread; ++k) {
    const int entry = (warp_id() * kPerThread + k) * kWarpSize + lane_id();
    moves[k] =
        entry < rows && tile.row(entry) < length && finder.find(move, tile.row(entry), found[k]);
  }
  int places[kPerThread], in_warp = 0;
#pragma unroll
  for (int k = 0; k < kPerThread; ++k) {
    const uint32_t lanes = __ballot_sync(kAllLanes, moves[k]);
    places[k] = in_warp + __popc(lanes & ((1u << lane_id()) - 1));
    in_warp += __popc(lanes);
  }
  const BlockSums sums = sum_over_warps(in_warp);
#pragma unroll
  for (int k = 0; k < kPerThread; ++k) {
    if (moves[k]) list[sums.before + places[k]] = found[k];
  }
  __syncthreads();
  return sums.total;
}

template <class Slot, class Finder>
__global__ void __launch_bounds__(kThreads, 1024 / kThreads)
    move_tiles(const __grid_constant__ RowMove move, const __grid_constant__ Finder finder,
               const __grid_constant__ RowTiles tiles) {
  __shared__ RowAddresses list[RowTiles::kMaxRows];
  const RowTiles::Tile tile = tiles.tile(blockIdx.x);
  const uint32_t rows = list_rows(move, finder, tile, tiles.rows, list);
  if (rows == 0) return;

  // Going down columns, rounding the rows up to a power of two saves a division.
  const int row_bits = 32 - __clz(rows - 1);
  const uint32_t items = (tiles.down_columns ? 1u << row_bits : rows) * tiles.segment.divisor();
#pragma unroll 1
  for (uint32_t first = threadIdx.x; first < items; first += kThreads * Slot::kAtOnce) {
    Slot slots[Slot::kAtOnce];
#pragma unroll
    for (int k = 0; k < Slot::kAtOnce; ++k) {
      const uint32_t item = first + k * kThreads;
      uint32_t row = tiles.down_columns ? item & ((1u << row_bits) - 1) : item;
      const uint32_t slot =
          tile.first_slot + (tiles.down_columns ? item >> row_bits : tiles.segment.divide(row));
      if (item < items && row < rows && slot < move.slots.per_row) {
        slots[k].load(move, list[row], slot);
      }
    }
#pragma unroll
    for (Slot& slot : slots) slot.store(move);
  }
}

template <class Finder>
Status launch(const RowTensors& tensors, const Finder& finder, int64_t rows, Stream stream) {
  const RowMove move(tensors);
  const RowTiles tiles(tensors, move.slots, rows, current_gpu());
  return with_slot_for<Finder>(move.slots, [&](auto slot) {
    move_tiles<decltype(slot)>
        <<<blocks_for(tiles.blocks, 1), kThreads, 0, stream>>>(move, finder, tiles);
    return launched();
  });
}

}  // namespace tiled

// Across PCIe a few blocks take the slots in order, and leave the other multiprocessors free.
namespace over_pcie {

constexpr int kThreads = tuning::kPcieRowThreads;
constexpr int kAtOnce = tuning::kPcieSlotsAtOnce;
constexpr uint64_t kPerBlock = kThreads * kAtOnce;

template <class Slot, class Finder>
__global__ void __launch_bounds__(kThreads)
    move_in_order(const __grid_constant__ RowMove move, const __grid_constant__ Finder finder,
                  const Divider<uint64_t> per_row, const Pace pace) {
  const uint64_t items = finder.length() * per_row.divisor();
  uint32_t due = pace.start();
  for (uint64_t first = blockIdx.x * kPerBlock + threadIdx.x; first < items;
       first += gridDim.x * kPerBlock) {
    RowAddresses rows[kAtOnce];
    uint32_t in_row[kAtOnce];
    bool moves[kAtOnce];
#pragma unroll
    for (int k = 0; k < kAtOnce; ++k) {
      const bool exists = first + k * kThreads < items;
      uint64_t pair = exists ? first + k * kThreads : first;
      in_row[k] = static_cast<uint32_t>(per_row.divide(pair));
      moves[k] = finder.find(move, pair, rows[k]) && exists;
    }
    pace.begin_round(due);
    Slot slots[kAtOnce];
#pragma unroll
    for (int k = 0; k < kAtOnce; ++k) {
      if (moves[k]) slots[k].load(move, rows[k], in_row[k]);
    }
#pragma unroll
    for (Slot& slot : slots) slot.store(move);
    pace.end_round();
  }
}

// How many blocks it takes with slots of a vector.
int wide_blocks(const RowTensors& tensors, const RowSlots& slots) {
  if (tensors.host_side == HostSide::kSource) return tuning::kBlocksToReadHost;
  if (!tensors.in_background) return tuning::kBlocksToWriteHost;
  return slots.splits_host_lines ? tuning::kBlocksToDrainWrites
                                 : tuning::kBlocksToWriteHostInBackground;
}

template <class Finder>
Status launch(const RowTensors& tensors, const Finder& finder, int64_t rows, Stream stream) {
  const RowMove move(tensors);
  // Narrower accesses need more threads for the same bytes a second.
  const int narrowness = kVectorBytes / move.slots.unit;
  const int64_t max_blocks = wide_blocks(tensors, move.slots) *
                             (tensors.in_background ? std::min(narrowness, 4) : narrowness);
  const auto blocks = static_cast<unsigned>(
      std::min(max_blocks, ceil_div(rows * move.slots.per_row, kThreads * kAtOnce)));
  Pace pace;
  if (tensors.in_background) {
    const int64_t round_bytes =
        blocks * kPerBlock * tensors.row.numel() * tensors.width / move.slots.per_row;
    pace.nanoseconds = round_bytes / tuning::background_pcie_rate(current_gpu());
    pace.drains = move.slots.splits_host_lines;
  }
  return with_slot_for<Finder>(move.slots, [&](auto slot) {
    move_in_order<decltype(slot)><<<blocks, kThreads, 0, stream>>>(
        move, finder, Divider<uint64_t>(move.slots.per_row), pace);
    return launched();
  });
}

}  // namespace over_pcie

// Calls `launch` on the same tensors with their rows in the order of the visit, and cut to pieces
// that 32 bits can index.
template <class Launch>
Status for_each_row_piece(const RowTensors& tensors, int64_t rows, const Launch& launch) {
  using Row = Layout<RowTensors::kOperands>;
  const auto visit = [&](const Row& row, const Row::Offsets& offsets) {
    RowTensors piece = tensors;
    piece.row = row;
    piece.target = static_cast<char*>(tensors.target) + offsets[kTarget] * tensors.width;
    piece.source = static_cast<const char*>(tensors.source) + offsets[kSource] * tensors.width;
    return launch(piece);
  };
  const auto visit_pieces = [&](const Row& row, const Row::Offsets& offsets) {
    return for_each_piece(row, kPieceLimits, visit, offsets);
  };
  const Row ordered = tensors.row.ordered_by(leader_of(tensors));
  const auto bytes_apart = [&](int d) { return ordered[d].strides[kSource] * tensors.width; };
  const auto bands = tensors.host_side == HostSide::kNeither
                         ? find_bands(ordered, bytes_apart, rows)
                         : std::nullopt;
  return bands ? visit_in_bands(ordered, *bands, visit_pieces) : visit_pieces(ordered, {});
}

template <class Finder>
Status move_listed(const RowTensors& tensors, const Finder& finder, int64_t rows, Stream stream) {
  return tensors.host_side == HostSide::kNeither ? tiled::launch(tensors, finder, rows, stream)
                                                 : over_pcie::launch(tensors, finder, rows, stream);
}

// Tensors that one plan can move the whole stack by: each address has the bits of all of theirs.
// Nothing unless they are laid out alike, in units of a vector.
std::optional<RowTensors> joined(const RowStack& stack) {
  RowTensors joint = stack.front();
  for (const RowTensors& tensors : stack) {
    if (!(tensors.row == joint.row) || tensors.flip != joint.flip) return std::nullopt;
    for (const int operand : {kTarget, kSource}) {
      if (tensors.row_strides[operand] != joint.row_strides[operand]) return std::nullopt;
      joint.move_to(operand, joint.row_address(operand, 0) | tensors.row_address(operand, 0));
    }
  }
  const auto& row = joint.row = joint.row.ordered_by(leader_of(joint));
  if (row.numel() == 0 || !is_one_piece(row, kPieceLimits) ||
      RowSlots(joint).unit != kVectorBytes) {
    return std::nullopt;
  }
  return joint;
}

}  // namespace

Status move_rows(const RowStack& stack, const TrustedPairs& pairs, Stream stream) {
  static_assert(sizeof(RowMove) + sizeof(StackedFinder) + sizeof(RowTiles) <= kMaxArgumentBytes);
  if (pairs.length == 0) return {};
  const auto move_alone = [&](const RowTensors& piece) {
    return move_listed(piece, ListedFinder(piece, pairs), pairs.length, stream);
  };
  const auto joint = stack.size() > 1 ? joined(stack) : std::nullopt;
  const size_t at_once = joint ? StackedFinder::kMaxTensors : 1;
  Status status;
  for (size_t first = 0; first < stack.size() && status.ok(); first += at_once) {
    const size_t count = std::min(at_once, stack.size() - first);
    status = joint ? move_listed(*joint, StackedFinder(*joint, &stack[first], count, pairs),
                                 pairs.length * count, stream)
                   : for_each_row_piece(stack[first], pairs.length, move_alone);
  }
  return status;
}

Status move_masked_rows(const RowTensors& tensors, const MaskedRows& rows, Stream stream) {
  if (rows.layout.numel() == 0) return {};
  return for_each_row_piece(tensors, rows.layout.numel(), [&](const RowTensors& piece) {
    return tiled::launch(piece, MaskedFinder(rows), rows.layout.numel(), stream);
  });
}

Status move_indexed_rows(const IndexedCopy& copy, Stream stream) {
  const IndexedCopy::Shape& layout = copy.layout;
  RowTensors tensors;
  tensors.target = copy.target;
  tensors.source = copy.source;
  for (const int operand : {kTarget, kSource}) {
    int64_t& multiple = tensors.row_strides[operand] = copy.pick_strides[operand];
    for (int d = 1; d < layout.ndim(); ++d)
      multiple = std::gcd(multiple, layout[d].strides[operand]);
  }
  tensors.row.push(layout[0].size, {layout[0].strides[kTarget], layout[0].strides[kSource]});
  tensors.width = copy.width;
  tensors.flip = copy.value;
  const IndexedFinder finder(copy);
  return tiled::launch(tensors, finder, finder.rows, stream);
}

}  // namespace tchk::kernels
