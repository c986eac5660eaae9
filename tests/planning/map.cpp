// The map family's plans. Each test walks one as its kernel does, and follows every element.
#include <cmath>
#include <numeric>
#include <utility>
#include <vector>

#include "cuda/map/remap.h"
#include "cuda/map/transpose.h"
#include "cuda/map/tuning.h"
#include "tests/planning/check.h"

namespace {

using namespace tchk::kernels;

int64_t any_of(std::initializer_list<int64_t> choices) {
  return choices.begin()[below(choices.size())];
}

// Lengths at which plans choose differently.
int64_t random_length() {
  return any_of({2, 3, 2 + below(15), 16 * (1 + below(20)), 17 + below(300), 300 + below(3000)});
}

// Each operand has its dimensions in some order, with or without gaps. Inputs may repeat.
Layout<2> random_layout(int64_t fewest, int64_t most) {
  std::vector<int64_t> sizes;
  for (int64_t numel = 0; numel < fewest || numel > most;) {
    sizes.resize(1 + below(4));
    std::generate(sizes.begin(), sizes.end(), random_length);
    numel = std::accumulate(sizes.begin(), sizes.end(), int64_t{1}, std::multiplies());
  }
  std::vector<Layout<2>::Offsets> strides(sizes.size());
  for (int operand = 0; operand < 2; ++operand) {
    std::vector<size_t> order(sizes.size());
    std::iota(order.begin(), order.end(), 0);
    if (operand > 0) std::shuffle(order.begin(), order.end(), generator);
    int64_t stride = any_of({1, 1, 1, 1, 1, 2});
    for (const size_t d : order) {
      if (operand > 0 && below(10) == 0) continue;
      strides[d][operand] = stride;
      stride *= sizes[d] + any_of({0, 0, 0, 1, 16});
    }
  }
  Layout<2> layout;
  for (size_t d = 0; d < sizes.size(); ++d) layout.push(sizes[d], strides[d]);
  return layout;
}

template <class Target, class Input>
struct Walk {
  static constexpr int kCount = kVectorBytes / std::max(sizeof(Target), sizeof(Input));

  explicit Walk(const Layout<2>& layout)
      : piece{layout,
              {sizeof(Target), sizeof(Input)},
              {4096 + below(2) * below(16) * sizeof(Target),
               4096 + below(2) * below(16) * sizeof(Input)}},
        visits(layout.numel()) {}

  const Target* target() const { return reinterpret_cast<const Target*>(piece.addresses[0]); }

  // `source(k)` is the offset from which the kernel would get element k.
  template <class Source>
  void visit(const Slot& slot, const Source& source) {
    CHECK((piece.addresses[0] / sizeof(Target) + slot.offset) % kCount == 0);
    for (int k = 0; k < kCount; ++k) {
      if (slot.start + k < 0 || slot.start + k >= slot.length) continue;
      ++visits.at(slot.position + k);
      CHECK(slot.offset + k == offset_by_division(piece.layout, slot.position + k, 0));
      CHECK(source(k) == offset_by_division(piece.layout, slot.position + k, 1));
    }
  }

  void finish() const {
    CHECK(std::all_of(visits.begin(), visits.end(), [](int count) { return count == 1; }));
  }

  MapPiece<2> piece;
  std::vector<int> visits;
};

template <class Target, class Input>
void slots_take_each_element_once() {
  for (int trial = 0; trial < 300; ++trial) {
    const Layout<2> layout = random_layout(1, 20000);
    Walk<Target, Input> walk(layout);
    constexpr int kCount = decltype(walk)::kCount;
    const SlotPlan<2> plan(walk.piece);
    const InputPlan& input = plan.inputs.of[0];
    for (uint32_t number = 0; number < plan.slots(); ++number) {
      const Slot slot = plan.slot<kCount>(walk.target(), number);
      uint32_t offsets[kCount];
      input.locate(slot.position, offsets);
      walk.visit(slot, [&](int k) { return offsets[k]; });
      if (slot.start >= 0 && input.is_in_one_row(slot.position, kCount)) {
        CHECK(offsets[kCount - 1] == offsets[0] + (kCount - 1) * input.stride());
      }
    }
    walk.finish();
  }
}

template <class Target, class Input>
void tiles_bring_each_element_to_its_slot() {
  for (int trial = 0; trial < 100;) {
    // Tiles are larger from 2^16 slots on.
    const int64_t fewest =
        trial % 20 == 0 ? Walk<Target, Input>::kCount << 16 : tchk::tuning::kMinElementsToTile;
    const Layout<2> layout = random_layout(fewest, 2 * fewest);
    Walk<Target, Input> walk(layout);
    constexpr int kCount = decltype(walk)::kCount;
    const auto transposed = TransposePlan<2>::find(walk.piece);
    if (!transposed) continue;
    ++trial;
    const TransposePlan<2> plan(walk.piece, *transposed);
    CHECK(plan.shared_bytes() <= 48 << 10);
    for (uint32_t block = 0; block < plan.tiles(); ++block) {
      const Tile tile = plan.tile<kCount>(address(walk.piece.addresses[1]), block);
      // The input's byte that each vector of shared memory starts with.
      std::vector<std::optional<int64_t>> shared(plan.shared_bytes() / kVectorBytes);
      for (uint32_t number = 0; number < plan.fetches(tile); ++number) {
        const Fetch fetch = plan.fetch(tile, number);
        if (!fetch.is_needed) continue;
        CHECK(((walk.piece.addresses[1] + fetch.input_byte) | fetch.shared_byte) % kVectorBytes ==
              0);
        CHECK(!shared.at(fetch.shared_byte / kVectorBytes));
        shared[fetch.shared_byte / kVectorBytes] = fetch.input_byte;
      }
      for (uint32_t number = 0; number < plan.slots(tile); ++number) {
        uint32_t places[kCount];
        const Slot slot = plan.slot(walk.target(), tile, number, places);
        for (const uint32_t place : places) CHECK(place / kVectorBytes < shared.size());
        walk.visit(slot, [&](int k) -> int64_t {
          return (shared[places[k] / kVectorBytes].value() + places[k] % kVectorBytes) /
                 sizeof(Input);
        });
      }
    }
    walk.finish();
  }
}

// Each element is one byte.
std::optional<Bands> bands_of_reversed(std::initializer_list<int64_t> sizes) {
  Layout<2> layout;
  int64_t outside = std::accumulate(sizes.begin(), sizes.end(), int64_t{1}, std::multiplies());
  for (const int64_t size : sizes) layout.push(size, {layout.numel(), outside /= size});
  return MapPiece<2>{layout, {1, 1}, {}}.bands();
}

void bands_go_down_the_consecutive_dimension_of_a_large_input() {
  const auto is = [](std::optional<Bands> bands, int across, int64_t width, int down) {
    return bands && bands->across == across && bands->width == width && bands->down == down;
  };
  // Eleven whole rows of three fill a band.
  CHECK(is(bands_of_reversed({3, 599, 601}), 1, 11, 2));
  CHECK(is(bands_of_reversed({128, 16, 1024}), 0, 32, 2));
  // Two bands would not repay the column that is left.
  CHECK(is(bands_of_reversed({65, 30, 1100}), 0, 65, 2));
  CHECK(!bands_of_reversed({3, 599, 60}));
  // This comes back to a sector after 15 others.
  CHECK(!bands_of_reversed({3, 5, 1 << 20}));
}

void regrouping_keeps_the_bytes() {
  for (int trial = 0; trial < 2000; ++trial) {
    const Layout<2> layout = random_layout(1, 5000);
    const int factor = widest_unit(layout, /*width=*/1, /*combined_addresses=*/0);
    const Layout<2> wider = layout.regrouped(factor);
    CHECK(wider.numel() * factor == layout.numel());
    const int64_t byte = below(layout.numel());
    for (const int operand : {0, 1}) {
      CHECK(offset_by_division(wider, byte / factor, operand) * factor + byte % factor ==
            offset_by_division(layout, byte, operand));
    }
  }
}

// The source's offset by the rules as they are stated, or -1 for the fill value.
int64_t remapped(const std::vector<RemapDim>& dims, const Remap& op, int64_t position) {
  int64_t offset = op.start, margin = op.margin;
  for (const RemapDim& dim : dims) {
    int64_t at = position % dim.size;
    position /= dim.size;
    if (dim.rule == Rule::kWrap) at = (at + dim.shift) % dim.size;
    if (dim.rule == Rule::kPad) at -= dim.shift;
    if (dim.rule == Rule::kTriangle) margin += at * dim.shift;
    if (dim.rule == Rule::kNearest) at = std::floor(at * dim.scale);
    if (at < 0 || at >= dim.source_size) return -1;
    offset += at * dim.stride;
  }
  return margin < 0 ? -1 : offset;
}

template <class Index, int Count>
void remaps_follow_their_rules() {
  for (int trial = 0; trial < 2000; ++trial) {
    const Rule rule =
        std::array{Rule::kSame, Rule::kWrap, Rule::kPad, Rule::kNearest, Rule::kTriangle}[below(5)];
    Remap stated;
    stated.margin = rule == Rule::kTriangle ? below(9) - 4 : 0;
    std::vector<RemapDim> dims(below(4));
    int64_t stride = 1;
    for (RemapDim& dim : dims) {
      dim = {any_of({1, 2, 3, 8, 16, 21}), stride};
      stride *= dim.size + any_of({0, 0, 4});
      if (below(2) == 0) continue;
      dim.rule = rule;
      if (rule == Rule::kSame)
        stated.start += (dim.size - 1) * std::exchange(dim.stride, -dim.stride);
      if (rule == Rule::kWrap) dim.shift = below(dim.size);
      if (rule == Rule::kPad) dim.size += std::abs(dim.shift = below(9) - 2) + below(3);
      if (rule == Rule::kNearest) dim.size *= 2, dim.scale = 0.5;
      if (rule == Rule::kTriangle) dim.shift = any_of({1, -1});
    }
    Remap op = stated;
    for (const RemapDim& dim : dims) CHECK(op.push(dim));
    const int factor = op.widen(/*width=*/1, /*source_address=*/0);
    const RemapPlan<Index> plan(op);
    for (Index position = 0; position < plan.numel(); position += Count) {
      plan.template for_each_origin<Count>(position, [&](int k, const auto& origin) {
        const int64_t byte = below(factor), wanted = (position + k) * factor + byte;
        const int64_t found = origin.offset * factor + byte;
        CHECK((origin.margin < 0 ? -1 : found) == remapped(dims, stated, wanted));
      });
    }
  }
}

}  // namespace

int main() {
  run("map", {slots_take_each_element_once<uint8_t, uint8_t>,
              slots_take_each_element_once<uint16_t, uint32_t>,
              slots_take_each_element_once<uint64_t, uint8_t>,
              tiles_bring_each_element_to_its_slot<uint8_t, uint8_t>,
              tiles_bring_each_element_to_its_slot<uint16_t, uint16_t>,
              tiles_bring_each_element_to_its_slot<uint32_t, uint8_t>,
              tiles_bring_each_element_to_its_slot<uint8_t, uint64_t>,
              tiles_bring_each_element_to_its_slot<__uint128_t, __uint128_t>,
              bands_go_down_the_consecutive_dimension_of_a_large_input, regrouping_keeps_the_bytes,
              remaps_follow_their_rules<uint32_t, 16>, remaps_follow_their_rules<uint32_t, 1>,
              remaps_follow_their_rules<uint64_t, 4>});
}
