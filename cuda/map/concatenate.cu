// Gives each part some blocks, which copy it as `copy` would.
#include "cuda/map/map.h"
#include "cuda/map/parts.cuh"

namespace tchk::kernels {
namespace {

struct CopyPlan {
  explicit CopyPlan(const Layout<2>& layout) { take_elements(layout); }

  explicit CopyPlan(const MapPiece<2>& piece) {
    if (const auto transposed = TransposePlan<2>::find(piece)) {
      kernel = kTranspose;
      blocks = (new (&tiles) TransposePlan<2>(piece, *transposed))->tiles();
    } else if (SlotPlan<2>::suits(piece)) {
      kernel = kSlots;
      blocks = blocks_for((new (&slots) SlotPlan<2>(piece))->slots(), kMapThreads);
    } else {
      take_elements(piece.layout);
    }
  }

  void take_elements(const Layout<2>& layout) {
    kernel = kElements;
    blocks = (new (&elements) ElementPlan<2, kMaxSlotDims>(layout))->blocks();
  }

  enum { kTranspose, kSlots, kElements } kernel;
  uint32_t blocks;
  union {
    TransposePlan<2> tiles;
    SlotPlan<2> slots;
    ElementPlan<2, kMaxSlotDims> elements;
  };
};

using CopyBatch = Batch<CopyPlan, kPartsInLaunch>;
static_assert(sizeof(CopyBatch) <= kMaxArgumentBytes);

template <class T>
__global__ void __launch_bounds__(kMapThreads) copy_parts(const __grid_constant__ CopyBatch batch) {
  uint32_t block = blockIdx.x;
  const auto& entry = batch.find(block);
  const CopyPlan& plan = batch.plans[entry.plan];
  if (plan.kernel == CopyPlan::kTranspose) {
    map_block(Move<T>(), entry.pointers, plan.tiles, block);
  } else if (plan.kernel == CopyPlan::kSlots) {
    map_block(Move<T>(), entry.pointers, plan.slots, block);
  } else {
    map_block(Move<T>(), entry.pointers, plan.elements, block);
  }
}

Status launch(const CopyBatch& batch, int width, Stream stream) {
  if (batch.total == 0) return {};
  int shared_bytes = 0;
  for (uint32_t i = 0; i < batch.plan_count; ++i) {
    if (batch.plans[i].kernel != CopyPlan::kTranspose) continue;
    shared_bytes = std::max(shared_bytes, batch.plans[i].tiles.shared_bytes());
  }
  return with_bits(width, [&](auto bits) {
    copy_parts<decltype(bits)><<<batch.total, kMapThreads, shared_bytes, stream>>>(batch);
    return launched();
  });
}

// The widest element, up to a vector, that every part can be regrouped into.
int common_unit(const Concatenation& op) {
  int unit = kVectorBytes;
  for (const Part* part = op.parts; part != op.parts + op.count && unit > op.width; ++part) {
    const uintptr_t combined = address_of(part->target) | address_of(part->source);
    unit = std::min(unit, widest_unit(*part->layout, op.width, combined));
  }
  return unit;
}

// Adds the parts from `first` to `end`, which share a layout. Launches the batch when it is full.
Status add_group(CopyBatch& batch, const MapPiece<2>& piece, const Part* first, const Part* end,
                 Stream stream) {
  const int unit = piece.widths[0];
  const auto add_each = [&](const CopyPlan& plan, const Layout<2>::Offsets& offsets) -> Status {
    for (const Part* part = first; part != end; ++part) {
      if (!batch.has_room(/*needs_plan=*/part == first)) {
        if (const Status status = launch(batch, unit, stream); !status.ok()) return status;
        batch.total = batch.entry_count = batch.plan_count = 0;
      }
      if (part == first || batch.plan_count == 0) batch.add(plan);
      batch.add({static_cast<char*>(part->target) + offsets[0] * unit,
                 {static_cast<const char*>(part->source) + offsets[1] * unit}},
                plan.blocks);
    }
    return {};
  };
  const CopyPlan plan(piece);
  // Bands add a dimension.
  const bool can_band = plan.kernel != CopyPlan::kTranspose && piece.layout.ndim() < kMaxSlotDims;
  const std::optional<Bands> bands = can_band ? piece.bands() : std::nullopt;
  if (!bands) return add_each(plan, {});
  return visit_in_bands(piece.layout, *bands, [&](const Layout<2>& layout, const auto& offsets) {
    return add_each(CopyPlan(layout), offsets);
  });
}

Status copy_each_part(const Concatenation& op, Stream stream) {
  const int unit = common_unit(op);
  CopyBatch batch;
  for (const Part* part = op.parts; part != op.parts + op.count;) {
    const Layout<2> layout = part->layout->regrouped(unit / op.width);
    MapPiece<2> piece = {layout, {unit, unit}, {}};
    const Part* end = is_plain(layout) ? end_of_group(op, part, piece.addresses) : part + 1;
    const Status status = is_plain(layout) ? add_group(batch, piece, part, end, stream)
                                           : copy(part->target, part->source, layout, unit, stream);
    if (!status.ok()) return status;
    part = end;
  }
  return launch(batch, unit, stream);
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
