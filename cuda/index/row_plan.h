// Shares the moving of rows among threads and blocks.
//
// A row is a set of runs, and a run is cut into slots: what one thread moves with one store. A slot
// is one unit, the widest access that every address allows. Where that is narrow, a slot is instead
// an aligned vector of the target, filled from wherever its elements lie in the source.
#pragma once

#include "cuda/index/row_move.h"
#include "cuda/index/tuning.h"

namespace tchk::kernels {

// The operand that sets the order of a row's visit: the one in host memory, or else the target.
inline int leader_of(const RowTensors& tensors) {
  return tensors.host_side == HostSide::kSource ? RowTensors::kSource : RowTensors::kTarget;
}

// Offsets, strides and lengths count units.
class RowSlots {
 public:
  static constexpr int kOperands = RowTensors::kOperands;

  struct Place {
    // Of the run, in its row.
    uint32_t offsets[kOperands];
    // Of the slot, in its run. The first and last slots may lie partly or wholly outside it.
    int start;
  };

  // `tensors.row` starts with the leader's innermost dimension, and is within `kPieceLimits`.
  explicit RowSlots(const RowTensors& tensors) : leader_(leader_of(tensors)) {
    using Dim = Layout<kOperands>::Dim;
    const Layout<kOperands>& row = tensors.row;
    const Dim run = row.ndim() > 0 ? row[0] : Dim{1, {1, 1}};
    const int64_t run_bytes = run.size * tensors.width;
    const bool is_consecutive = run.strides[0] == 1 && (run.strides[1] == 1 || !tensors.source);
    unit = is_consecutive
               ? widest_access(tensors.address_bits(0) | tensors.address_bits(1) | run_bytes)
               : tensors.width;
    run_length = static_cast<int>(run_bytes / unit);
    for (int i = 0; i < kOperands; ++i) strides[i] = static_cast<uint32_t>(run.strides[i]);

    Layout<kOperands> runs;
    for (int d = 1; d < row.ndim(); ++d) {
      const auto in_units = [&](int i) { return row[d].strides[i] * tensors.width / unit; };
      runs.push(row[d].size, {in_units(0), in_units(1)});
    }
    runs_ = PieceIndexer<kOperands>(runs);

    const bool on_pcie = tensors.host_side != HostSide::kNeither;
    is_vectorized = unit <= 4 && leader_ == RowTensors::kTarget && run.strides[0] == 1 &&
                    run_bytes >= tuning::min_vectorized_run_bytes(on_pcie);
    // Slots that count up through consecutive rows are in line already.
    const bool is_stretch = on_pcie && tensors.has_consecutive_host_rows && is_consecutive &&
                            tensors.row_strides[leader_] == run.size && !is_vectorized;
    const bool starts_at_gpu_line =
        run.strides[leader_] == 1 && !is_stretch &&
        run_bytes >= (on_pcie ? tuning::kLineAlignedHostRunBytes : tuning::kLineAlignedRunBytes);
    const int origin = starts_at_gpu_line ? kGpuLineBytes : slot_bytes();
    origin_mask_ = origin - 1;
    const int max_lead = origin - alignment_of(tensors.address_bits(leader_), origin);
    per_run_ = Divider<uint32_t>(round_up(max_lead + run_bytes, origin) / slot_bytes());
    splits_host_lines = tensors.host_side == HostSide::kTarget && !is_stretch &&
                        run_bytes <= tuning::kMaxSplitRunBytes &&
                        (tensors.address_bits(leader_) | run_bytes) % kHostLineBytes != 0;
    per_row = static_cast<uint32_t>(per_run_.divisor() * runs.numel());
  }

  int slot_bytes() const { return is_vectorized ? kVectorBytes : unit; }

  // `rows` are the addresses of the row in both tensors. `Unit` and `IsVectorized` repeat the
  // fields.
  template <int Unit, bool IsVectorized>
  TCHK_HOST_DEVICE Place locate(uint32_t slot, const uintptr_t (&rows)[kOperands]) const {
    Place place = {};
    const uint32_t in_run = per_run_.divide(slot);
    if (slot > 0) runs_.locate(slot, place.offsets);
    const auto address = static_cast<uint32_t>(leader_ == 0 ? rows[0] + place.offsets[0] * Unit
                                                            : rows[1] + place.offsets[1] * Unit);
    const uint32_t lead = (address & origin_mask_) / Unit;
    place.start = static_cast<int>(in_run * (IsVectorized ? kVectorBytes / Unit : 1) - lead);
    return place;
  }

  int unit;
  bool is_vectorized;
  // Whether many of the host lines that are written hold only the start or the end of a run.
  bool splits_host_lines;
  int run_length;
  uint32_t strides[kOperands];
  uint32_t per_row;

 private:
  int leader_;
  uint32_t origin_mask_;
  Divider<uint32_t> per_run_;
  PieceIndexer<kOperands> runs_;
};

// Gives each block a tile: the same segment of slots in several rows. The block first lists those
// of its rows that move, so a row that does not costs one look at the mask.
class RowTiles {
 public:
  static constexpr int kMaxRows = tuning::kMaxTileRows;

  struct Tile {
    // Entry k of the tile is row `row(k)`, for k under `rows`. It may be past the last row.
    TCHK_HOST_DEVICE int64_t row(int k) const {
      return first_row + k / kWarpSize * group_stride + k % kWarpSize;
    }

    int64_t first_row;
    int64_t group_stride;
    uint32_t first_slot;
  };

  RowTiles(const RowTensors& tensors, const RowSlots& slots, int64_t row_count, const Gpu& gpu)
      : down_columns(is_column_major(tensors, 0) || is_column_major(tensors, 1)) {
    const int64_t min_blocks = tuning::min_row_threads(gpu) / tuning::kRowTileThreads;
    const int64_t max_blocks = tuning::max_row_threads(gpu) / tuning::kRowTileThreads;
    constexpr int64_t kMinSlots = tuning::kMinTileSlots, kUsual = tuning::kUsualTileSlots;
    // Keeps a block's count of slots within 32 bits.
    constexpr int64_t kMaxSlots = 1 << 24;
    const int64_t total = row_count * slots.per_row;
    // The slots in a tile.
    const int64_t size = std::clamp(total / max_blocks,
                                    std::clamp(total / min_blocks, kMinSlots, kUsual), kMaxSlots);

    // Short segments spread a lone row over many blocks.
    const int64_t longest = std::max(down_columns ? kWarpSize : kMinSlots,
                                     size / std::min<int64_t>(row_count, kMaxRows));
    const int64_t even = ceil_div(slots.per_row, ceil_div(slots.per_row, longest));
    const int64_t length = std::min<int64_t>(round_up(even, kWarpSize), slots.per_row);
    const int64_t segments = ceil_div(slots.per_row, length);
    segment = Divider<uint32_t>(length);
    rows = std::min(1 << ceil_log2(size / length), kMaxRows);
    const int64_t row_blocks = ceil_div(row_count, rows);
    blocks = row_blocks * segments;
    fast_ = Divider<uint32_t>(down_columns ? row_blocks : segments);

    // Large tiles take turns at groups of rows, so that no block is left alone with a cluster.
    const bool interleaves = rows > kWarpSize && rows * length > 4 * kUsual;
    block_stride_ = interleaves ? kWarpSize : rows;
    group_stride_ = interleaves ? row_blocks * kWarpSize : kWarpSize;
  }

  TCHK_HOST_DEVICE Tile tile(uint32_t block) const {
    const uint32_t fast = fast_.divide(block);
    return {int64_t{down_columns ? fast : block} * block_stride_, group_stride_,
            (down_columns ? block : fast) * segment.divisor()};
  }

  int64_t blocks;
  int rows;
  // The slots that a tile takes from each row.
  Divider<uint32_t> segment;
  // Whether adjacent threads take adjacent rows, for the sake of a column-major tensor.
  bool down_columns;

 private:
  // Whether the next row lies in the same sector, and the next elements of this row do not.
  static bool is_column_major(const RowTensors& tensors, int operand) {
    const int64_t to_next_row = tensors.row_strides[operand];
    int64_t bytes = tensors.width;
    if (to_next_row == 0 || to_next_row * bytes > kSectorBytes) return false;
    for (int d = 0; d < tensors.row.ndim() && bytes < kSectorBytes;
         bytes *= tensors.row[d++].size) {
      if (to_next_row < tensors.row[d].strides[operand]) return true;
    }
    return false;
  }

  Divider<uint32_t> fast_;
  int block_stride_;
  int64_t group_stride_;
};

}  // namespace tchk::kernels
