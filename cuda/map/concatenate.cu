#include "cuda/map/concatenate.h"

#include <utility>

#include "cuda/map/engine.cuh"
#include "cuda/map/map.h"

namespace tchk::kernels {
namespace {

// The arguments of one launch. Its work is numbered, and each part has a range of the numbers.
template <class Plan>
struct Batch {
  struct Entry {
    Pointers<2> pointers;
    uint32_t end;
    uint32_t plan;
  };

  Batch() {}

  bool has_room(bool needs_plan) const {
    return entry_count < kPartsInLaunch && (!needs_plan || plan_count < kPlansInLaunch);
  }
  void add(const Plan& plan) { new (&plans[plan_count++]) Plan(plan); }
  // It follows the plan that was added last.
  void add(const Pointers<2>& pointers, uint32_t count) {
    entries[entry_count++] = {pointers, total += count, plan_count - 1};
  }

  // Also makes `number` count from the start of the entry's range.
  __device__ __forceinline__ const Entry& find(uint32_t& number) const {
    uint32_t low = 0;
    for (uint32_t high = entry_count - 1; low < high;) {
      const uint32_t middle = (low + high) / 2;
      number < entries[middle].end ? high = middle : low = middle + 1;
    }
    if (low > 0) number -= entries[low - 1].end;
    return entries[low];
  }

  uint32_t total = 0, entry_count = 0, plan_count = 0;
  Entry entries[kPartsInLaunch];
  // Only those that are added get constructed.
  union {
    Plan plans[kPlansInLaunch];
  };
};

// The end of the parts, from `first` on, that share its layout. ORs their addresses into
// `combined`.
const Part* end_of_group(const Concatenation& op, const Part* first,
                         std::array<uintptr_t, 2>& combined) {
  const Part* part = first;
  for (; part != op.parts + op.count && part->layout == first->layout; ++part) {
    combined[0] |= address_of(part->target);
    combined[1] |= address_of(part->source);
  }
  return part;
}

// Whether a part can be planned as one piece.
bool is_plain(const Layout<2>& layout) {
  const int64_t most = std::max({layout.numel(), layout.reach(0) + 1, layout.reach(1) + 1});
  return layout.ndim() <= kMostSlotDims && most <= kPieceLimits.elements;
}

// ---- A block for each share of a part ----

struct CopyPlan {
  explicit CopyPlan(const MapPiece<2>& piece) {
    if (const auto transposed = TransposePlan<2>::find(piece)) {
      new (&tiles) TransposePlan<2>(piece, *transposed);
      blocks = tiles.tiles();
      shared_bytes = tiles.shared_bytes();
    } else {
      new (&slots) SlotPlan<2>(piece);
      blocks = blocks_for(slots.slots(), kMapThreads);
    }
  }

  uint32_t blocks;
  // Only tiles take any.
  int shared_bytes = 0;
  union {
    SlotPlan<2> slots;
    TransposePlan<2> tiles;
  };
};

static_assert(sizeof(Batch<CopyPlan>) <= 4096, "older GPUs and drivers take no larger arguments");

template <class T>
__global__ void __launch_bounds__(kMapThreads)
    copy_parts(const __grid_constant__ Batch<CopyPlan> batch) {
  uint32_t block = blockIdx.x;
  const auto& entry = batch.find(block);
  const CopyPlan& plan = batch.plans[entry.plan];
  if (plan.shared_bytes > 0) {
    map_block(Move<T>(), entry.pointers, plan.tiles, block);
  } else {
    map_block(Move<T>(), entry.pointers, plan.slots, block);
  }
}

Status launch(const Batch<CopyPlan>& batch, int width, Stream stream) {
  if (batch.total == 0) return {};
  int shared_bytes = 0;
  for (uint32_t i = 0; i < batch.plan_count; ++i) {
    shared_bytes = std::max(shared_bytes, batch.plans[i].shared_bytes);
  }
  return with_bits(width, [&](auto bits) {
    copy_parts<decltype(bits)><<<batch.total, kMapThreads, shared_bytes, stream>>>(batch);
    return launched();
  });
}

Status copy_each_part(const Concatenation& op, Stream stream) {
  Batch<CopyPlan> batch;
  for (const Part* part = op.parts; part != op.parts + op.count;) {
    MapPiece<2> piece = {*part->layout, {op.width, op.width}, {}};
    const Part *first = part, *end = end_of_group(op, first, piece.addresses);
    const bool is_batched = is_plain(piece.layout) && (op.rows > 0 || SlotPlan<2>::suits(piece));
    for (; part != end; ++part) {
      if (!is_batched) {
        const Status status = copy(part->target, part->source, piece.layout, op.width, stream);
        if (!status.ok()) return status;
        continue;
      }
      if (!batch.has_room(/*needs_plan=*/part == first)) {
        if (const Status status = launch(batch, op.width, stream); !status.ok()) return status;
        batch.total = batch.entry_count = batch.plan_count = 0;
      }
      if (part == first || batch.plan_count == 0) batch.add(CopyPlan(piece));
      batch.add({part->target, {part->source}}, batch.plans[batch.plan_count - 1].blocks);
    }
  }
  return launch(batch, op.width, stream);
}

// ---- A block for each tile of short rows ----

struct RowTiles {
  void* target;
  uint32_t rows, row_length, tile_rows;
};

// The batch numbers a tile's work, in as many slots as a warp takes at once.
template <class T>
__global__ void __launch_bounds__(kMapThreads)
    interleave_parts(const RowTiles tiles, const __grid_constant__ Batch<InterleavePlan> batch) {
  using Run = Packed<T>;
  const Swizzle swizzle;
  const uint32_t first_row = blockIdx.x * tiles.tile_rows;
  const uint32_t rows = min(tiles.tile_rows, tiles.rows - first_row);
  T* target = static_cast<T*>(tiles.target);
#pragma unroll 1
  for (uint32_t step = warp_id(); step < batch.total; step += kMapThreads / kWarpSize) {
    uint32_t step_in_part = step;
    const auto& entry = batch.find(step_in_part);
    const InterleavePlan& plan = batch.plans[entry.plan];
    const uint32_t first = (step_in_part * kWarpSize + lane_id()) * Run::kCount;
    const uint32_t present = Run::within(first, rows * plan.length());
    if (present == 0) continue;
    const Run run = read_slot<Run::kCount>(static_cast<const T*>(entry.pointers.inputs[0]),
                                           plan.source, first_row * plan.length() + first, present);
    const uint32_t first_column = static_cast<T*>(entry.pointers.target) - target;
#pragma unroll
    for (int k = 0; k < Run::kCount; ++k) {
      const uint32_t place = first_column + plan.place(first + k, tiles.row_length);
      auto* shared = reinterpret_cast<T*>(shared_tile() + swizzle(place * sizeof(T)));
      if (present >> k & 1) *shared = run[k];
    }
  }
  __syncthreads();

  const uint32_t length = rows * tiles.row_length;
  for (uint32_t at = threadIdx.x * Run::kCount; at < length; at += kMapThreads * Run::kCount) {
    const auto* shared = reinterpret_cast<const T*>(shared_tile() + swizzle(at * sizeof(T)));
    Run::load_aligned(shared).store_only(target + first_row * tiles.row_length + at,
                                         Run::within(at, length));
  }
}

// Nothing if the parts are better copied one by one, or do not fit a launch.
std::optional<Status> try_interleave(const Concatenation& op, Stream stream) {
  void* target = op.parts[0].target;
  if (op.rows == 0 || op.count > kPartsInLaunch || address_of(target) % kChunkBytes != 0) return {};
  int64_t numel = 0;
  int unit = kChunkBytes, plans = 0;
  bool has_short_runs = false;
  for (const Part* part = op.parts; part != op.parts + op.count; ++plans) {
    MapPiece<2> piece = {*part->layout, {op.width, op.width}, {}};
    const Part* first = std::exchange(part, end_of_group(op, part, piece.addresses));
    if (!is_plain(piece.layout) || TransposePlan<2>::find(piece)) return {};
    numel += piece.layout.numel() * (part - first);
    has_short_runs |= !SlotPlan<2>::suits(piece) ||
                      piece.layout.run_length(0) * op.width <= tuning::kLongestInterleavedRunBytes;
    const uintptr_t combined = piece.addresses[0] | piece.addresses[1];
    unit = std::min(unit, widest_unit(piece.layout, op.width, combined));
  }
  const int64_t row_bytes = numel / op.rows * op.width;
  if (!has_short_runs || plans > kPlansInLaunch ||
      row_bytes > tuning::kLongestInterleavedRowBytes || numel > kPieceLimits.elements) {
    return {};
  }

  // With a multiple of 16 rows, every tile starts on a chunk in the target and in each dense part.
  const int64_t fitting_rows = tuning::interleaved_tile_bytes(numel * op.width) / row_bytes;
  const int64_t tile_rows = std::max<int64_t>(fitting_rows / kChunkBytes, 1) * kChunkBytes;
  Batch<InterleavePlan> batch;
  for (const Part* part = op.parts; part != op.parts + op.count; ++part) {
    if (part == op.parts || part->layout != part[-1].layout) {
      batch.add(InterleavePlan(part->layout->regrouped(unit / op.width), op.rows));
    }
    const int64_t bytes = tile_rows * batch.plans[batch.plan_count - 1].length() * unit;
    batch.add({part->target, {part->source}}, ceil_div(bytes, kWarpSize * kChunkBytes));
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

}  // namespace

Status concatenate(const Concatenation& op, Stream stream) {
  if (op.count == 1) {
    return copy(op.parts->target, op.parts->source, *op.parts->layout, op.width, stream);
  }
  const std::optional<Status> interleaved = try_interleave(op, stream);
  return interleaved ? *interleaved : copy_each_part(op, stream);
}

}  // namespace tchk::kernels
