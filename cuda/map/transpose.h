// Shares a map with a transposed input among blocks, in tiles that pass through shared memory.
//
// The target is consecutive along rows, and the transposed input down columns. A block copies its
// columns to shared memory in aligned vectors, just as they lie. Then each thread takes a slot of a
// row, and picks one element from each of its columns. So both sides move 16 bytes a thread.
//
//   input, a column at a time        shared memory               target, a slot at a time
//   . a0 a1 a2 │ a3 b0 b1 b2 │ ..    . a0 a1 a2 │ a3 . . .       a0 b0 c0 d0 │ e0 ..
//                                    . . . .    │ . b0 b1 b2     a1 b1 c1 d1 │ e1 ..
//
// Three things keep that true at any size and offset:
// - The pitch between columns in shared memory equals the input's stride, modulo a vector. So
//   the input's aligned vectors stay aligned, and an element's place is linear in its column.
// - Rows that start at different places in a slot make a tile's edge ragged. The tile also fetches
//   a halo of earlier columns, so that only the ends of a whole row are partial slots.
// - Short columns or rows that follow each other in memory, as 3 channels do, are joined into one
//   stretch.
#pragma once

#include <optional>

#include "cuda/map/slots.h"
#include "cuda/map/tuning.h"

namespace tchk::kernels {

// Lanes that read shared memory at a stride would meet in few banks. This moves each vector within
// its 128 bytes, by the address bits in which those lanes differ.
class Swizzle {
 public:
  Swizzle() = default;
  explicit Swizzle(int64_t lane_stride_bytes)
      : shift_(std::max(3, ceil_log2(lane_stride_bytes & -lane_stride_bytes) - 4)) {}

  TCHK_HOST_DEVICE uint32_t operator()(uint32_t byte) const {
    return byte ^ (byte >> shift_ & (kGpuLineBytes - kVectorBytes));
  }

 private:
  int shift_ = 3;
};

// An input that is consecutive along another dimension than the target is.
struct Transposition {
  int operand;
  int dim;
};

struct Tile {
  // The offsets and the position of the first row's column 0.
  uint32_t target, input, position;
  int rows;
  // The slots of each row that earlier tiles take.
  int first_slot;
  // Where column 0 would lie in shared memory. It wraps around.
  uint32_t origin;
  // The columns to fetch.
  int first_column, columns;
};

// A vector to copy to shared memory. Its ends may lie outside the input.
struct Fetch {
  bool is_needed;
  int64_t input_byte;
  uint32_t shared_byte;
};

template <int N>
class TransposePlan {
 public:
  // Nothing if no input is transposed, or its tiles would be too small to pay.
  static std::optional<Transposition> find(const MapPiece<N>& piece) {
    const Layout<N>& layout = piece.layout;
    if (layout.numel() < tuning::kMinElementsToTile || layout[0].strides[0] != 1) return {};
    for (int operand = 1; operand < N; ++operand) {
      if (layout[0].strides[operand] <= 1) continue;
      for (int dim = 1; dim < layout.ndim(); ++dim) {
        if (layout[dim].strides[operand] != 1) continue;
        const bool stores_slots = rows_follow(layout, dim) || are_rows_mostly_slots(piece);
        const int64_t slots = layout[0].size * layout[dim].size / piece.slot_elements();
        if (stores_slots && slots >= tuning::kMinMatrixSlots) return {{operand, dim}};
      }
    }
    return {};
  }

  TransposePlan(const MapPiece<N>& piece, Transposition transposed)
      : inputs(piece.layout),
        operand_(transposed.operand),
        width_(piece.widths[operand_]),
        columns_(piece.layout[0].size),
        rows_(piece.layout[transposed.dim].size),
        column_stride_(piece.layout[0].strides[operand_]),
        row_stride_(piece.layout[transposed.dim].strides[0]) {
    Layout<3> matrices;
    uint64_t column_starts = column_stride_;
    int64_t positions = columns_;
    for (int d = 1; d < piece.layout.ndim(); positions *= piece.layout[d++].size) {
      const auto& [size, strides] = piece.layout[d];
      if (d == transposed.dim) {
        row_positions_ = positions;
      } else {
        matrices.push(size, {strides[0], strides[operand_], positions});
        column_starts |= strides[operand_];
      }
    }
    matrices_ = decltype(matrices_)(matrices);
    const bool is_aligned =
        (column_starts * width_ | piece.addresses[operand_]) % kVectorBytes == 0;
    choose_shape(piece, transposed.dim, is_aligned);
    tiles_ = matrices.numel() * tiles_across_.divisor() * tiles_down_.divisor();
  }

  uint32_t tiles() const { return tiles_; }
  int shared_bytes() const {
    return round_up(tile_columns_ * pitch_ + kVectorBytes, kGpuLineBytes);
  }
  // Which of the inputs, counted from 0, is transposed.
  TCHK_HOST_DEVICE int input() const { return operand_ - 1; }

  // The bytes that it spans.
  TCHK_HOST_DEVICE int64_t input_bytes() const {
    return (int64_t{inputs.of[input()].reach()} + 1) * width_;
  }

  template <int Count>
  TCHK_HOST_DEVICE Tile tile(const void* input, uint32_t number) const {
    const int first_slot = tiles_across_.divide(number) * slots_in_stretch_.divisor();
    const uint32_t first_row = tiles_down_.divide(number) * tile_rows_;
    uint32_t starts[3];
    matrices_.locate(number, starts);
    const uint32_t input_start = starts[1] + first_row;
    const int left = first_slot * Count - halo_;
    const auto address = static_cast<uint32_t>(address_of(input));
    const uint32_t skew = (address + (input_start + left * column_stride_) * width_) % kVectorBytes;
    const int first_column = std::max(left, 0);
    return {starts[0] + first_row * row_stride_,
            input_start,
            starts[2] + first_row * row_positions_,
            std::min<int>(tile_rows_, rows_ - first_row),
            first_slot,
            skew - left * pitch_,
            first_column,
            std::max(std::min(left + tile_columns_, columns_) - first_column, 0)};
  }

  TCHK_HOST_DEVICE uint32_t fetches(const Tile& tile) const {
    return (joins_columns_ ? tile.columns > 0 : tile.columns) * vectors_in_stretch_.divisor();
  }

  TCHK_HOST_DEVICE Fetch fetch(const Tile& tile, uint32_t number) const {
    const int vector = vectors_in_stretch_.divide(number);
    const uint32_t column = tile.first_column + number;
    const uint32_t place = tile.origin + column * pitch_;
    const int start = vector * kVectorBytes - place % kVectorBytes;
    const int bytes = (joins_columns_ ? tile.columns : 1) * tile.rows * width_;
    return {start < bytes, int64_t{tile.input + column * column_stride_} * width_ + start,
            swizzle_(place + start)};
  }

  TCHK_HOST_DEVICE uint32_t slots(const Tile& tile) const {
    return (joins_rows_ ? 1 : tile.rows) * slots_in_stretch_.divisor();
  }

  // Also gives the places in shared memory of the transposed input's elements. A place is safe to
  // read even if its element is not part of the slot.
  template <int Count, class T>
  TCHK_HOST_DEVICE Slot slot(const T* target, const Tile& tile, uint32_t number,
                             uint32_t (&places)[Count]) const {
    const int index = tile.first_slot + slots_in_stretch_.divide(number);
    const int length = (joins_rows_ ? tile.rows : 1) * columns_;
    const Slot slot =
        Slot::of<Count, kEdgeSlots>(target, tile.target + number * row_stride_,
                                    tile.position + number * row_positions_, length, index);
    if (joins_rows_) {
      TCHK_UNROLL
      for (int k = 0; k < Count; ++k) {
        uint32_t row = std::min<uint32_t>(slot.start + k, length - 1);
        const uint32_t column = row_length_.divide(row);
        places[k] = swizzle_(tile.origin + column * pitch_ + row * width_);
      }
    } else {
      const uint32_t first = tile.origin + slot.start * pitch_ + number * width_;
      TCHK_UNROLL
      for (int k = 0; k < Count; ++k) places[k] = swizzle_(first + k * pitch_);
    }
    return slot;
  }

  InputPlans<N> inputs;

 private:
  // Tiles meet at multiples of this, so that two of them do not write the halves of a sector.
  static constexpr int kEdgeSlots = kSectorVectors;

  static bool rows_follow(const Layout<N>& layout, int dim) {
    return dim == 1 && layout[1].strides[0] == layout[0].size;
  }

  static bool are_rows_mostly_slots(const MapPiece<N>& piece) {
    const Layout<N>& layout = piece.layout;
    const int width = piece.widths[0];
    const uint64_t combined = piece.addresses[0] | (layout[0].size | layout.stride_bits(0)) * width;
    return combined % tuning::tile_row_alignment(width) == 0 ||
           layout[0].size >= tuning::min_ragged_tile_row(width);
  }

  // The size of the fewest equal parts that are no larger than `most`, rounded up to `multiple`.
  static int even_part(int64_t whole, int64_t most, int multiple) {
    const int64_t parts = ceil_div(whole, std::max<int64_t>(most / multiple, 1) * multiple);
    return parts == 1 ? whole : round_up(ceil_div(whole, parts), multiple);
  }

  void choose_shape(const MapPiece<N>& piece, int dim, bool has_aligned_columns) {
    const int count = piece.slot_elements(), lead = piece.max_lead(1, kEdgeSlots);
    const int usual_slots =
        count == kVectorBytes ? tuning::kByteTileRowSlots : tuning::kTileRowSlots;
    const int row_slots = ceil_div(columns_ + lead, count);
    joins_rows_ = lead > 0 && rows_follow(piece.layout, dim) && row_slots <= 2 * usual_slots;
    const int tile_slots = tuning::tile_slots(piece.layout.numel() / count);
    const int wanted_columns = joins_rows_ ? columns_ : std::min(row_slots, usual_slots) * count;
    tile_rows_ = even_part(rows_, tile_slots * count / wanted_columns, kSectorBytes / width_);

    // Columns that are not aligned get a vector between them, so that no two share one.
    const int column_bytes = tile_rows_ * width_;
    joins_columns_ = tile_rows_ == rows_ && column_stride_ == static_cast<uint32_t>(rows_);
    const int spaced = column_bytes + (has_aligned_columns ? 0 : kVectorBytes - 1);
    pitch_ =
        joins_columns_ ? column_bytes : spaced + (column_stride_ * width_ - spaced) % kVectorBytes;

    int slots;
    if (joins_rows_) {
      slots = ceil_div(tile_rows_ * columns_ + lead, count);
      tile_columns_ = columns_;
      row_length_ = Divider<uint32_t>(columns_);
    } else {
      const int max_slots = std::min(tile_slots / tile_rows_,
                                     tuning::kMaxTileBytes / static_cast<int>(count * pitch_));
      slots = even_part(row_slots, max_slots, kEdgeSlots);
      halo_ = lead;
      tile_columns_ = slots * count + halo_;
      tiles_across_ = Divider<uint32_t>(ceil_div(row_slots, slots));
    }
    tiles_down_ = Divider<uint32_t>(ceil_div(rows_, tile_rows_));
    slots_in_stretch_ = Divider<uint32_t>(slots);
    const int stretch_bytes = joins_columns_ ? tile_columns_ * pitch_ + kVectorBytes - 1 : spaced;
    vectors_in_stretch_ = Divider<uint32_t>(ceil_div(stretch_bytes, kVectorBytes));
    swizzle_ = Swizzle(count * pitch_);
  }

  // Of the transposed input.
  int operand_, width_;
  // Of a matrix, and then the input's stride along a row and the target's down a column.
  int columns_, rows_;
  uint32_t column_stride_, row_stride_, row_positions_ = 0;
  // Gives the start of each matrix in the target, in the input and in the positions.
  Indexer<uint32_t, 3, kMaxSlotDims - 2> matrices_;

  // The columns include the halo.
  int tile_rows_ = 0, tile_columns_ = 0, halo_ = 0;
  uint32_t tiles_, pitch_ = 0;
  Divider<uint32_t> tiles_across_, tiles_down_;
  // A stretch is a tile's part of one column or row, or of all of them if they are joined.
  Divider<uint32_t> vectors_in_stretch_, slots_in_stretch_, row_length_;
  Swizzle swizzle_;
  bool joins_columns_ = false, joins_rows_ = false;
};

}  // namespace tchk::kernels
