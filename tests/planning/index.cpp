// The index family's plan: simplifying a copy must not change which bytes it moves.
#include <set>
#include <utility>
#include <vector>

#include "cuda/index/indexed_plan.h"
#include "tests/planning/check.h"

namespace {

using namespace tchk::kernels;

// For each byte of the target, the byte of the source that it gets.
using Moves = std::multiset<std::pair<uintptr_t, uintptr_t>>;

// An index's value is made from its address.
void add_moves(const IndexedCopy& copy, Moves& moves) {
  for (int64_t position = 0; position < copy.layout.numel(); ++position) {
    const auto offset = [&](int operand) {
      return offset_by_division(copy.layout, position, operand);
    };
    const uintptr_t index = (address_of(copy.index) + offset(2) * copy.index_width) % 101;
    const uintptr_t target =
        address_of(copy.target) + (offset(0) + index * copy.pick_strides[0]) * copy.width;
    const uintptr_t source =
        address_of(copy.source) + (offset(1) + index * copy.pick_strides[1]) * copy.width;
    CHECK(target % copy.width == 0 && source % copy.width == 0);
    for (int byte = 0; byte < copy.width; ++byte)
      moves.emplace(target + byte, copy.source ? source + byte : 0);
  }
}

IndexedCopy random_copy() {
  IndexedCopy copy(IndexOp::kIndex);
  copy.bound = 101;
  copy.width = 1 << below(5);
  copy.index_width = 4 << below(2);
  const auto start = [](int width) { return address(4096 + below(2) * below(16) * width); };
  const bool fills = below(4) == 0;
  const int indexed = fills || below(2) ? IndexedCopy::kTarget : IndexedCopy::kSource;
  copy.target = const_cast<void*>(start(copy.width));
  copy.source = fills ? nullptr : start(copy.width);
  copy.index = start(copy.index_width);

  const int64_t ndim = 1 + below(4), dim = below(ndim);
  const bool is_transposed = below(3) == 0;
  IndexedCopy::Shape::Offsets next = {1, is_transposed ? 40 : 1, 1};
  for (int64_t d = 0; d < ndim; ++d) {
    const int64_t size =
        is_transposed && d == 0 ? 110 + below(80) : 1 + below(2) * 3 + below(2) * below(6);
    if (is_transposed && d == ndim - 1) next[IndexedCopy::kSource] = 1;
    IndexedCopy::Shape::Offsets strides = next;
    if (fills) strides[IndexedCopy::kSource] = 0;
    if (d != dim && below(4) > 0) strides[IndexedCopy::kIndex] = 0;
    if (d == dim) copy.pick_strides[indexed] = std::exchange(strides[indexed], 0);
    copy.layout.push(size, strides);
    for (int i = 0; i < 3; ++i)
      next[i] *= (d == dim && i == indexed ? 101 : size) + (below(5) == 0);
  }
  return copy;
}

void simple_copies_move_the_same_bytes() {
  int widened = 0, cut = 0;
  for (int trial = 0; trial < 3000; ++trial) {
    const IndexedCopy copy = random_copy();
    Moves expected, found;
    add_moves(copy, expected);
    int pieces = 0;
    const auto visit = [&](const IndexedCopy& piece) {
      add_moves(piece, found);
      widened += pieces++ == 0 && piece.width > copy.width;
      // The kernel for ragged runs relies on this.
      IndexedCopy again = piece;
      widen(again);
      CHECK(again.width == piece.width);
      return Status();
    };
    CHECK(for_each_simple_copy(copy, visit, below(2) ? 1 << 30 : 50).ok());
    cut += pieces > 1;
    CHECK(found == expected);
  }
  CHECK(widened > 50 && cut > 50);
}

// Its last columns fill no band.
void transposed_source_moves_the_same_bytes_in_bands() {
  constexpr int64_t kRows = 1024, kColumns = 1030;
  IndexedCopy copy(IndexOp::kIndexSelect);
  copy.bound = 1100;
  copy.width = 1;
  copy.index_width = 8;
  copy.target = const_cast<void*>(copy.source = copy.index = address(4096));
  copy.pick_strides[IndexedCopy::kSource] = 1;
  copy.layout.push(kColumns, {1, copy.bound, 0});
  copy.layout.push(kRows, {kColumns, 0, 1});
  Moves expected, found;
  add_moves(copy, expected);
  std::vector<int64_t> innermost;
  const auto visit = [&](const IndexedCopy& piece) {
    add_moves(piece, found);
    innermost.push_back(piece.layout[0].size);
    return Status();
  };
  CHECK(for_each_simple_copy(copy, visit).ok());
  CHECK(found == expected);
  CHECK(innermost == std::vector<int64_t>({32, 6}));
}

}  // namespace

int main() {
  run("index",
      {simple_copies_move_the_same_bytes, transposed_source_moves_the_same_bytes_in_bands});
}
