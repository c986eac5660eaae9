// Where the target's rows are short, as in a stack on the last dimension, each part of a
// concatenation would write a little of every sector. Here a block gathers all the parts of some
// rows in shared memory, and writes those rows whole:
//
//   parts   a0 a1 a2 a3 │ b0 b1 b2 b3        tile   a0 b0 a1 b1 │ a2 b2 a3 b3
#include <utility>

#include "cuda/map/parts.cuh"
#include "cuda/map/tuning.h"

namespace tchk::kernels {
namespace {

// Finds one part's elements, and their places in a tile of whole rows.
class InterleavePlan {
 public:
  InterleavePlan(const Layout<2>& layout, int64_t rows)
      : source(layout.of_operand(1)), length_(layout.numel() / rows) {}

  // The part's elements in each row.
  TCHK_HOST_DEVICE uint32_t length() const { return length_.divisor(); }

  // How far the element that is `index` into the part's share of a tile lies past the first one.
  __device__ __forceinline__ uint32_t place(uint32_t index, uint32_t row_length) const {
    const uint32_t column = length_.divide(index);
    return index * row_length + column;
  }

  InputPlan source;

 private:
  Divider<uint32_t> length_;
};

struct RowTiles {
  void* target;
  uint32_t rows, row_length, tile_rows;
};

// These plans are small, which leaves room for more parts.
constexpr int kMaxParts = 2 * kPartsInLaunch;
using InterleaveBatch = Batch<InterleavePlan, kMaxParts>;
static_assert(sizeof(RowTiles) + sizeof(InterleaveBatch) <= kMaxArgumentBytes);

// The batch numbers a tile's work, in as many slots as a warp takes at once.
template <class T>
__global__ void __launch_bounds__(kMapThreads)
    interleave_parts(const RowTiles tiles, const __grid_constant__ InterleaveBatch batch) {
  using Vec = Vector<T>;
  const Swizzle swizzle;
  const uint32_t first_row = blockIdx.x * tiles.tile_rows;
  const uint32_t rows = min(tiles.tile_rows, tiles.rows - first_row);
  T* target = static_cast<T*>(tiles.target);
#pragma unroll 1
  for (uint32_t load = warp_id(); load < batch.total; load += kMapThreads / kWarpSize) {
    uint32_t load_in_part = load;
    const auto& entry = batch.find(load_in_part);
    const InterleavePlan& plan = batch.plans[entry.plan];
    const uint32_t first = (load_in_part * kWarpSize + lane_id()) * Vec::kCount;
    const uint32_t present = Vec::within(first, rows * plan.length());
    if (present == 0) continue;
    const Vec vec = read_slot<Vec::kCount>(static_cast<const T*>(entry.pointers.inputs[0]),
                                           plan.source, first_row * plan.length() + first, present);
    const uint32_t first_column = static_cast<T*>(entry.pointers.target) - target;
    const auto put_each = [&](const auto& place_of) {
#pragma unroll
      for (int k = 0; k < Vec::kCount; ++k) {
        const uint32_t byte = swizzle((first_column + place_of(first + k)) * sizeof(T));
        if (present >> k & 1) *reinterpret_cast<T*>(shared_tile() + byte) = vec[k];
      }
    };
    // A stack needs no division.
    if (plan.length() == 1) {
      put_each([&](uint32_t index) { return index * tiles.row_length; });
    } else {
      put_each([&](uint32_t index) { return plan.place(index, tiles.row_length); });
    }
  }
  __syncthreads();

  const uint32_t length = rows * tiles.row_length;
  for (uint32_t at = threadIdx.x * Vec::kCount; at < length; at += kMapThreads * Vec::kCount) {
    const auto* shared = reinterpret_cast<const T*>(shared_tile() + swizzle(at * sizeof(T)));
    Vec::load_aligned(shared).store_only(target + first_row * tiles.row_length + at,
                                         Vec::within(at, length));
  }
}

// Two parts that take turns, as in a rotary embedding, need no shared memory. They are the inputs
// of a map whose elements are twice as wide.
template <class T>
struct Zip : Signature<Bits<2 * sizeof(T)>, T, T> {
  template <class Read>
  __device__ __forceinline__ auto operator()(const Read& read) const {
    const auto even = read(0, T{}), odd = read(1, T{});
    constexpr int kCount = decltype(even)::kCount;
    const auto both =
        Vector<T, 2 * kCount>::generate([&](int k) { return k % 2 ? odd[k / 2] : even[k / 2]; });
    Vector<Bits<2 * sizeof(T)>, kCount> pairs;
#pragma unroll
    for (int i = 0; i < pairs.kWords; ++i) pairs.words[i] = both.words[i];
    return pairs;
  }
};

// For two parts of one layout, in a dense target whose rows have two elements.
Status zip(const Concatenation& op, Stream stream) {
  const Part &even = op.parts[0], &odd = op.parts[1];
  Layout<3> layout;
  for (int d = 0; d < even.layout->ndim(); ++d) {
    const auto& [size, strides] = (*even.layout)[d];
    layout.push(size, {strides[0] / 2, strides[1], strides[1]});
  }
  return with_bits_among<1, 2, 4>(op.width, [&](auto bits) {
    using F = Zip<decltype(bits)>;
    const SlotPlan<3> plan({layout, F::kWidths, {address_of(even.target)}});
    map_kernel<<<blocks_for(plan.slots(), kMapThreads), kMapThreads, 0, stream>>>(
        F(), Pointers<3>{even.target, {even.source, odd.source}}, plan);
    return launched();
  });
}

}  // namespace

std::optional<Status> try_interleave(const Concatenation& op, Stream stream) {
  void* target = op.parts[0].target;
  if (op.rows == 0 || op.count > kMaxParts || address_of(target) % kVectorBytes != 0) return {};
  int64_t numel = 0;
  int unit = kVectorBytes, plans = 0;
  bool has_short_runs = false;
  for (const Part* part = op.parts; part != op.parts + op.count; ++plans) {
    MapPiece<2> piece = {*part->layout, {op.width, op.width}, {}};
    const Part* first = std::exchange(part, end_of_group(op, part, piece.addresses));
    if (!is_plain(piece.layout) || TransposePlan<2>::find(piece) || !piece.reads_well_in_slots()) {
      return {};
    }
    numel += piece.layout.numel() * (part - first);
    has_short_runs |= !SlotPlan<2>::suits(piece) ||
                      piece.layout.run_length(0) * op.width <= tuning::kMaxInterleavedRunBytes;
    const uintptr_t combined = piece.addresses[0] | piece.addresses[1];
    unit = std::min(unit, widest_unit(piece.layout, op.width, combined));
  }
  const int64_t row_bytes = numel / op.rows * op.width;
  if (!has_short_runs || plans > kPlansInLaunch ||
      row_bytes > tuning::max_interleaved_row_bytes(op.count) || numel > kPieceLimits.elements) {
    return {};
  }

  const bool is_of_pairs = op.count == 2 && plans == 1 && numel == 2 * op.rows;
  if (is_of_pairs && op.width <= 4) return zip(op, stream);

  // With a multiple of 16 rows, every tile starts on a vector in the target and in each dense part.
  const int64_t fitting_rows = tuning::interleaved_tile_bytes(numel * op.width) / row_bytes;
  const int64_t tile_rows = std::max<int64_t>(fitting_rows / kVectorBytes, 1) * kVectorBytes;
  InterleaveBatch batch;
  for (const Part* part = op.parts; part != op.parts + op.count; ++part) {
    if (part == op.parts || part->layout != part[-1].layout) {
      batch.add(InterleavePlan(part->layout->regrouped(unit / op.width), op.rows));
    }
    const int64_t bytes = tile_rows * batch.plans[batch.plan_count - 1].length() * unit;
    batch.add({part->target, {part->source}}, ceil_div(bytes, kWarpSize * kVectorBytes));
  }
  const RowTiles tiles = {target, static_cast<uint32_t>(op.rows),
                          static_cast<uint32_t>(row_bytes / unit),
                          static_cast<uint32_t>(tile_rows)};
  const unsigned blocks = blocks_for(op.rows, tile_rows);
  return with_bits(unit, [&](auto bits) {
    interleave_parts<decltype(bits)>
        <<<blocks, kMapThreads, round_up(tile_rows * row_bytes, kGpuLineBytes), stream>>>(tiles,
                                                                                          batch);
    return launched();
  });
}

}  // namespace tchk::kernels
