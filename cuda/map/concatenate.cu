// Gives each part some blocks, which copy it as `copy` would.
#include "cuda/map/concatenate.h"

#include "cuda/map/engine.cuh"
#include "cuda/map/map.h"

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

// The arguments of one launch. Each part has a range of its blocks.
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
  void add(const CopyPlan& plan) { new (&plans[plan_count++]) CopyPlan(plan); }
  // It follows the plan that was added last.
  void add(const Pointers<2>& pointers, uint32_t blocks) {
    entries[entry_count++] = {pointers, total += blocks, plan_count - 1};
  }

  // Also makes `block` count from the start of the entry's range.
  __device__ __forceinline__ const Entry& find(uint32_t& block) const {
    uint32_t low = 0;
    for (uint32_t high = entry_count - 1; low < high;) {
      const uint32_t middle = (low + high) / 2;
      block < entries[middle].end ? high = middle : low = middle + 1;
    }
    if (low > 0) block -= entries[low - 1].end;
    return entries[low];
  }

  uint32_t total = 0, entry_count = 0, plan_count = 0;
  Entry entries[kPartsInLaunch];
  // Only those that are added get constructed.
  union {
    CopyPlan plans[kPlansInLaunch];
  };
};
static_assert(sizeof(Batch) <= kMaxArgumentBytes);

template <class T>
__global__ void __launch_bounds__(kMapThreads) copy_parts(const __grid_constant__ Batch batch) {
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

Status launch(const Batch& batch, int width, Stream stream) {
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
  return is_one_piece(layout, {kMaxSlotDims, kPieceLimits.elements});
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
Status add_group(Batch& batch, const MapPiece<2>& piece, const Part* first, const Part* end,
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
  Batch batch;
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

// Makes one element of two that are half as wide.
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

// Two parts that alternate, as in a rotary embedding, would each write half of every sector. So
// they are the inputs of one map instead. Nothing if the parts are not of that kind.
std::optional<Status> try_zip(const Concatenation& op, Stream stream) {
  const Part &even = op.parts[0], &odd = op.parts[1];
  const uintptr_t target = address_of(even.target);
  if (op.count != 2 || op.width > 4 || even.layout != odd.layout || !is_plain(*even.layout) ||
      address_of(odd.target) != target + op.width || target % (2 * op.width) != 0) {
    return {};
  }
  Layout<3> layout;
  for (int d = 0; d < even.layout->ndim(); ++d) {
    const auto& [size, strides] = (*even.layout)[d];
    if (strides[0] % 2 != 0) return {};
    layout.push(size, {strides[0] / 2, strides[1], strides[1]});
  }
  const MapPiece<3> piece = {layout,
                             {2 * op.width, op.width, op.width},
                             {target, address_of(even.source), address_of(odd.source)}};
  if (TransposePlan<3>::find(piece) || !SlotPlan<3>::suits(piece)) return {};
  const SlotPlan<3> plan(piece);
  return with_bits_among<1, 2, 4>(op.width, [&](auto bits) {
    map_kernel<<<blocks_for(plan.slots(), kMapThreads), kMapThreads, 0, stream>>>(
        Zip<decltype(bits)>(), Pointers<3>{even.target, {even.source, odd.source}}, plan);
    return launched();
  });
}

}  // namespace

Status concatenate(const Concatenation& op, Stream stream) {
  if (op.count == 1) {
    return copy(op.parts->target, op.parts->source, *op.parts->layout, op.width, stream);
  }
  const std::optional<Status> zipped = try_zip(op, stream);
  return zipped ? *zipped : copy_each_part(op, stream);
}

}  // namespace tchk::kernels
