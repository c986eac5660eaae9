// Layouts, overlaps, and the plans of the select, compact, index and transfer families.
#include <map>
#include <vector>

#include "cuda/compact/compact.h"
#include "cuda/core/bands.h"
#include "cuda/core/overlap.h"
#include "cuda/index/row_plan.h"
#include "cuda/select/plan.h"
#include "cuda/select/tiling.h"
#include "cuda/select/tuning.h"
#include "cuda/transfer/rows.h"
#include "tests/planning/check.h"

namespace {

using namespace tchk::kernels;
// How often each offset is visited.
using Visits = std::map<int64_t, int>;

constexpr Gpu kT4 = {40, 1024, 64 << 10, 0};
constexpr Gpu kA100 = {108, 2048, 164 << 10, 1 << 10};
constexpr Gpu kRtx4090 = {128, 1536, 100 << 10, 1 << 10};
constexpr Gpu kH100 = {132, 2048, 228 << 10, 1 << 10};
constexpr Gpu kGpus[] = {kT4, kA100, kRtx4090, kH100};
const Gpu& random_gpu() { return kGpus[below(std::size(kGpus))]; }

Layout<1> random_layout(int max_dims, int64_t max_size, int64_t max_stride) {
  Layout<1> layout;
  for (int64_t d = below(max_dims + 1); d > 0; --d) {
    layout.push(1 + below(max_size), {below(max_stride + 1)});
  }
  return layout;
}

Visits visits_of(const Layout<1>& layout) {
  Visits visits;
  for (int64_t p = 0; p < layout.numel(); ++p) ++visits[offset_by_division(layout, p)];
  return visits;
}

template <class Index>
void divides_exactly() {
  constexpr int kBits = 8 * sizeof(Index) - 1;
  constexpr Index kMax = (Index{1} << kBits) - 1;
  for (int trial = 0; trial < 100000; ++trial) {
    const Index divisor = std::max<Index>(1, (generator() & kMax) >> below(kBits));
    for (const Index n :
         {Index{0}, divisor - 1, divisor, kMax, static_cast<Index>(generator() & kMax)}) {
      Index quotient = n;
      const Index remainder = Divider<Index>(divisor).divide(quotient);
      CHECK(quotient == n / divisor && remainder == n % divisor);
    }
  }
}

void collapses_dense_dimensions() {
  Layout<1> transposed;
  transposed.push(4, {6});
  transposed.push(1, {99});
  transposed.push(6, {1});
  CHECK(transposed.ndim() == 2 && !transposed.is_consecutive(0));
  CHECK(transposed.ordered_by(0).ndim() == 1 && transposed.ordered_by(0).is_consecutive(0));
}

void pieces_cover_a_layout_once() {
  for (int trial = 0; trial < 2000; ++trial) {
    const Layout<1> layout = random_layout(5, 6, 40);
    const PieceLimits limits = {static_cast<int>(1 + below(3)), 1 + below(200)};
    Visits visits;
    const auto visit = [&](const Layout<1>& piece, const auto& start) {
      CHECK(piece.ndim() <= limits.ndim && piece.numel() <= limits.elements);
      CHECK(piece.reach(0) < limits.elements);
      const PieceIndexer<1> indexer(piece);
      for (uint32_t position = 0; position < piece.numel(); ++position) {
        uint32_t offset[1];
        indexer.locate(position, offset);
        CHECK(offset[0] == offset_by_division(piece, position));
        ++visits[start[0] + offset[0]];
      }
      return Status{};
    };
    CHECK(for_each_piece(layout.ordered_by(0), limits, visit).ok());
    CHECK(visits == visits_of(layout));
  }
}

// The offsets in the order of their visits.
std::vector<int64_t> walk_in_bands(const Layout<1>& layout, Bands bands) {
  std::vector<int64_t> offsets;
  const auto visit = [&](const Layout<1>& part, const auto& start) {
    CHECK(part.numel() > 0 && part.ndim() <= layout.ndim() + 1);
    for (int64_t position = 0; position < part.numel(); ++position) {
      offsets.push_back(start[0] + offset_by_division(part, position));
    }
    return Status{};
  };
  CHECK(visit_in_bands(layout, bands, visit).ok());
  return offsets;
}

void bands_cover_a_layout_once() {
  for (int trial = 0; trial < 2000;) {
    const Layout<1> layout = random_layout(5, 9, 40);
    const int across = below(5), down = below(5);
    if (across == down || std::max(across, down) >= layout.ndim()) continue;
    ++trial;
    Visits visits;
    for (const int64_t at : walk_in_bands(layout, {across, 1 + below(10), down})) ++visits[at];
    CHECK(visits == visits_of(layout));
  }
}

void bands_match_their_worked_example() {
  // An offset's digits are its row and its column.
  Layout<1> matrix;
  matrix.push(5, {1});
  matrix.push(3, {10});
  const std::vector<int64_t> expected = {0, 1, 10, 11, 20, 21, 2, 3, 12, 13, 22, 23, 4, 14, 24};
  CHECK(walk_in_bands(matrix, {/*across=*/0, /*width=*/2, /*down=*/1}) == expected);
}

void threads_cover_each_run_once_in_aligned_vectors() {
  int tiled = 0;
  for (int trial = 0; trial < 3000; ++trial) {
    const int width = 1 << below(5), vectors = 4 << below(3), granule_lanes = 2 << below(2);
    const int64_t length = 1 + below(int64_t{8} << below(9)), base = 4096 + below(130) * width;
    Layout<1> layout;
    layout.push(length, {1});
    layout.push(1 + below(4), {length + below(20)});
    if (!RunTiling<1>::suits(layout, address(base), width, {32, 64})) continue;
    ++tiled;

    const RunTiling<1> tiling(layout, address(base), width, {vectors, granule_lanes});
    Visits visits;
    for (uint32_t thread = 0; thread < round_up(tiling.threads(), 256); ++thread) {
      const RunShare<1> share = tiling.share(thread, width);
      for (int k = 0; k < vectors; ++k) {
        if (!share.has_vector(k)) continue;
        const int64_t first = int64_t{share.offsets[0]} + share.vector_start(k);
        CHECK((base + first * width) % (granule_lanes * kVectorBytes) ==
              thread % granule_lanes * kVectorBytes);
        for (int i = 0; i < share.vector_elements; ++i) ++visits[first + i];
      }
      for (int i = share.first_edge; i < share.edges; i += share.lanes) {
        ++visits[share.offsets[0] + share.edge(i)];
      }
    }
    CHECK(visits == visits_of(layout));
  }
  CHECK(tiled > 1000);
}

template <int Unit, bool IsVectorized>
void visit_slots(const RowTensors& tensors, const RowSlots& slots,
                 std::map<int64_t, int64_t>& moved) {
  const uintptr_t rows[] = {reinterpret_cast<uintptr_t>(tensors.target),
                            reinterpret_cast<uintptr_t>(tensors.source)};
  for (uint32_t slot = 0; slot < slots.per_row; ++slot) {
    const auto place = slots.locate<Unit, IsVectorized>(slot, rows);
    const auto byte = [&](int operand, int64_t at) {
      return static_cast<int64_t>(rows[operand]) +
             (place.offsets[operand] + at * slots.strides[operand]) * Unit;
    };
    CHECK(byte(0, place.start) % slots.slot_bytes() == 0 && byte(1, place.start) % Unit == 0);
    const int end = std::min(place.start + slots.slot_bytes() / Unit, slots.run_length);
    for (int at = std::max(place.start, 0); at < end; ++at) {
      for (int i = 0; i < Unit; ++i) CHECK(moved.emplace(byte(0, at) + i, byte(1, at) + i).second);
    }
  }
}

void slots_move_each_byte_of_a_row_once() {
  for (int trial = 0; trial < 1500; ++trial) {
    RowTensors tensors;
    const int width = tensors.width = 1 << below(3);
    const int64_t scale = int64_t{1} << below(5), length = scale * (1 + below(2 << below(7)));
    const int64_t target = 4096 + below(40) * scale * width,
                  source = 4096 + below(40) * scale * width;
    const int64_t runs = 1 + below(3),
                  element_strides[] = {1 + below(4) / 3, below(3) ? 1 : below(3)};
    const int64_t strides[] = {2 * length + below(3) * scale, below(99) * scale};
    tensors.target = const_cast<void*>(address(target));
    tensors.source = address(source);
    tensors.row.push(length, {element_strides[0], element_strides[1]});
    tensors.row.push(runs, {strides[0], strides[1]});
    tensors.host_side = static_cast<HostSide>(below(3));

    std::map<int64_t, int64_t> moved, expected;
    for (int64_t i = 0; i < runs * length * width; ++i) {
      const int64_t element = i / width % length, run = i / width / length;
      const auto offset = [&](int n) {
        return (run * strides[n] + element * element_strides[n]) * width + i % width;
      };
      expected[target + offset(0)] = source + offset(1);
    }
    const RowSlots slots(tensors);
    constexpr decltype(&visit_slots<1, false>) kVisitors[2][5] = {
        {visit_slots<1, false>, visit_slots<2, false>, visit_slots<4, false>, visit_slots<8, false>,
         visit_slots<16, false>},
        {visit_slots<1, true>, visit_slots<2, true>, visit_slots<4, true>}};
    kVisitors[slots.is_vectorized][ceil_log2(slots.unit)](tensors, slots, moved);
    CHECK(moved == expected);
  }
}

void tiles_take_each_segment_of_each_row_once() {
  for (int trial = 0; trial < 100; ++trial) {
    const int row_bits = static_cast<int>(below(18));
    const int64_t rows = 1 + below(int64_t{1} << row_bits),
                  length = 1 + below(int64_t{2} << below(31 - row_bits) % 30);
    RowTensors tensors;
    tensors.width = 16;
    tensors.row_strides[0] = trial % 2 ? 1 : length;
    tensors.row.push(length, {trial % 2 ? 2 : 1, 0});
    const RowSlots slots(tensors);
    const RowTiles tiles(tensors, slots, rows, random_gpu());
    CHECK(tiles.rows <= RowTiles::kMaxRows);

    const int64_t segments = ceil_div(slots.per_row, tiles.segment.divisor());
    std::vector<int> taken(rows * segments);
    for (uint32_t block = 0; block < tiles.blocks; ++block) {
      const RowTiles::Tile tile = tiles.tile(block);
      for (int k = 0; k < tiles.rows; ++k) {
        if (tile.row(k) < rows) {
          ++taken.at(tile.row(k) * segments + tile.first_slot / tiles.segment.divisor());
        }
      }
    }
    CHECK(std::all_of(taken.begin(), taken.end(), [](int times) { return times == 1; }));
  }
}

void overlap_is_exact_across_widths() {
  const auto bytes_of = [](const Region& region) {
    Visits bytes;
    for (const auto& [offset, times] : visits_of(region.layout)) {
      for (int i = 0; i < region.width; ++i) {
        bytes[region.first_byte() + offset * region.width + i] = times;
      }
    }
    return bytes;
  };
  const auto random_region = [] {
    return Region{address(64 + below(64)), random_layout(3, 4, 15), 1 << below(3)};
  };
  for (int trial = 0; trial < 20000; ++trial) {
    const Region a = random_region(), b = random_region();
    const Visits in_a = bytes_of(a), in_b = bytes_of(b);
    CHECK(may_overlap(a, b) ==
          std::any_of(in_a.begin(), in_a.end(), [&](auto byte) { return in_b.count(byte.first); }));
    CHECK(may_overlap_itself(a.layout) ==
          std::any_of(in_a.begin(), in_a.end(), [](auto byte) { return byte.second > 1; }));
  }
}

void finds_planes_only_where_their_vectors_line_up() {
  const auto planes = [](int64_t count, int64_t target_stride, int64_t mask_stride) {
    SelectLayout layout;
    layout.push(1000, {1, 1, 0, 0});
    layout.push(8, {1001, 1000, 0, 0});
    layout.push(count, {target_stride, mask_stride, 0, 0});
    return repeated_dim(layout, /*width=*/2);
  };
  CHECK(planes(5, 8016, 0) == 2);
  CHECK(planes(5, 8017, 0) == 0);
  CHECK(planes(5, 8016, 8000) == 0);
  CHECK(planes(3, 8016, 0) == 0);
}

void select_keeps_only_broadcasts_over_long_runs() {
  const auto is_map = [](int64_t columns, SelectLayout::Offsets inner,
                         SelectLayout::Offsets outer) {
    Select op;
    op.width = 2;
    op.operands.mask = static_cast<const uint8_t*>(op.operands.otherwise.data = address(64));
    op.layout.push(columns, inner);
    op.layout.push(100, outer);
    return is_left_to_map(op, op.operands, op.layout);
  };
  CHECK(!is_map(64, {1, 1, 0, 1}, {64, 0, 0, 64}));
  CHECK(!is_map(64, {1, 1, 0, 0}, {64, 64, 0, 0}));
  CHECK(is_map(64, {1, 1, 0, 1}, {64, 64, 0, 64}));
  CHECK(is_map(64, {1, 1, 0, 100}, {64, 0, 0, 1}));
  CHECK(is_map(3, {1, 1, 0, 1}, {3, 0, 0, 3}));
}

void occupancy_follows_the_device() {
  CHECK(tchk::tuning::full_occupancy(kH100) == 1 << 18);
  CHECK(tchk::tuning::full_occupancy(kT4) == 1 << 15);
  for (const Gpu& gpu : kGpus) {
    const int block_bytes = tchk::tuning::host_ballast_bytes(gpu) + gpu.reserved_shared_bytes;
    CHECK(gpu.shared_bytes / block_bytes == 4);
  }
}

void tiling_matches_its_worked_example() {
  Layout<1> row;
  row.push(21, {1});
  const RunTiling<1> tiling(row, address(4096 + 4), 4, {4, 2});
  const RunShare<1> first = tiling.share(0, 4), second = tiling.share(1, 4);
  CHECK(tiling.threads() == 2 && first.first == -1 && second.first == 3 && first.spacing == 8);
  CHECK(!first.has_vector(0) && first.has_vector(2) && !second.has_vector(2) && first.edges == 5);
}

void scratch_stays_within_its_documented_bounds() {
  for (int trial = 0; trial < 5000; ++trial) {
    const int64_t length = below(int64_t{2} << below(30));
    Sequence flags = {address(4096 + below(16)), {}, 1};
    flags.layout.push(length << below(8), {1});
    const TilePlan tiles(flags, random_gpu());
    CHECK(8 * static_cast<int64_t>(tiles.bit_bytes()) >= flags.layout.numel() + tiles.lead);
    CHECK(static_cast<int64_t>(tiles.bit_bytes() + tiles.rank_bytes() + tiles.word_rank_bytes()) <
          flags.layout.numel() / 6 + (1 << 14));

    RowCopy copy;
    copy.stack.emplace_back().host_side = HostSide::kTarget;
    copy.target_rows.indices = address(8);
    copy.target_rows.length = copy.source_rows.length = length;
    copy.target_rows.rows = 1 + below(int64_t{1} << below(40));
    const PairPasses rows(copy);
    CHECK(static_cast<int64_t>(rows.bytes) <= 56 * length + (65 << 10));
    CHECK(rows.buckets == 0 || (copy.target_rows.rows - 1) >> rows.bucket_shift < rows.buckets);
  }
}

}  // namespace

int main() {
  run("core", {divides_exactly<uint32_t>, divides_exactly<uint64_t>, collapses_dense_dimensions,
               pieces_cover_a_layout_once, bands_cover_a_layout_once,
               bands_match_their_worked_example, threads_cover_each_run_once_in_aligned_vectors,
               slots_move_each_byte_of_a_row_once, tiles_take_each_segment_of_each_row_once,
               overlap_is_exact_across_widths, finds_planes_only_where_their_vectors_line_up,
               select_keeps_only_broadcasts_over_long_runs, occupancy_follows_the_device,
               tiling_matches_its_worked_example, scratch_stays_within_its_documented_bounds});
}
