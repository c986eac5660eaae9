// The shape that N operands share, with each one's strides, and the rewrites that simplify it.
#pragma once

#include <algorithm>
#include <array>

#include "cuda/core/launch.h"

namespace tchk::kernels {

// Dimensions run from the innermost outward. Strides count elements and are never negative.
template <int N>
class Layout {
 public:
  using Offsets = std::array<int64_t, N>;
  struct Dim {
    int64_t size;
    Offsets strides;
  };

  Layout() {}  // Not `= default`: value-initialising the unused dimensions costs time per call.

  int ndim() const { return ndim_; }
  const Dim& operator[](int dim) const { return dims_[dim]; }

  bool operator==(const Layout& other) const {
    const auto is_same = [](const Dim& a, const Dim& b) {
      return a.size == b.size && a.strides == b.strides;
    };
    return std::equal(dims_, dims_ + ndim_, other.dims_, other.dims_ + other.ndim_, is_same);
  }

  // Appends an outer dimension, merging it into the last where every operand allows.
  void push(int64_t size, const Offsets& strides) {
    if (size == 1 || numel_ == 0) return;
    numel_ *= size;
    if (ndim_ > 0 && continues(dims_[ndim_ - 1], strides)) {
      dims_[ndim_ - 1].size *= size;
    } else {
      dims_[ndim_++] = {size, strides};
    }
  }

  int64_t numel() const { return numel_; }

  // Of the dimensions before `dim`.
  int64_t numel_inside(int dim) const {
    int64_t count = 1;
    for (int d = 0; d < dim; ++d) count *= dims_[d].size;
    return count;
  }

  // The offset of an operand's last element.
  int64_t reach(int operand) const {
    int64_t last = 0;
    for (int d = 0; d < ndim_; ++d) last += (dims_[d].size - 1) * dims_[d].strides[operand];
    return last;
  }

  // An operand's strides from `first_dim` outward, ORed. A power of two that divides this divides
  // every offset along those dimensions.
  uint64_t stride_bits(int operand, int first_dim = 1) const {
    uint64_t bits = 0;
    for (int d = first_dim; d < ndim_; ++d) bits |= dims_[d].strides[operand];
    return bits;
  }

  // How many elements, from the first on, are consecutive in an operand.
  int64_t run_length(int operand) const {
    int64_t length = 1;
    for (int d = 0; d < ndim_ && dims_[d].strides[operand] == length; ++d) length *= dims_[d].size;
    return length;
  }

  // Whether walking the layout in order visits consecutive elements of the operand.
  bool is_consecutive(int operand) const { return run_length(operand) == numel_; }

  // The same elements, visited in the address order of one operand. Its repeats come last.
  Layout ordered_by(int operand) const {
    return sorted_by(
        [&](const Dim& dim) { return static_cast<uint64_t>(dim.strides[operand] - 1); });
  }

  // The same elements, with the dimensions of least `key(dim)` innermost. Ties keep their order.
  template <class Key>
  Layout sorted_by(const Key& key) const {
    std::array<int, kCapacity> order;
    for (int d = 0; d < ndim_; ++d) {
      int at = d;
      for (; at > 0 && key(dims_[order[at - 1]]) > key(dims_[d]); --at) order[at] = order[at - 1];
      order[at] = d;
    }
    Layout sorted;
    for (int d = 0; d < ndim_; ++d) sorted.push(dims_[order[d]].size, dims_[order[d]].strides);
    return sorted;
  }

  // The layout with one dimension cut down to `size`.
  Layout with_size(int dim, int64_t size) const {
    Layout cut;
    for (int d = 0; d < ndim_; ++d) cut.push(d == dim ? size : dims_[d].size, dims_[d].strides);
    return cut;
  }

  // One operand alone, from `first_dim` outward. Its dimensions merge whatever the others' do.
  Layout<1> of_operand(int operand, int first_dim = 0) const {
    Layout<1> alone;
    for (int d = first_dim; d < ndim_; ++d) {
      const std::array<int64_t, 1> stride = {dims_[d].strides[operand]};
      alone.push(dims_[d].size, stride);
    }
    return alone;
  }

  // The same memory as elements that are `factor` times as wide. For a factor over 1, the innermost
  // dimension must be consecutive, and its size and all other strides must be multiples.
  Layout regrouped(int factor) const {
    Layout wider;
    for (int d = 0; d < ndim_; ++d) {
      Dim dim = dims_[d];
      if (d == 0) dim.size /= factor;
      for (int i = 0; d > 0 && i < N; ++i) dim.strides[i] /= factor;
      wider.push(dim.size, dim.strides);
    }
    return wider;
  }

  // The layout with one more operand, whose offsets are the positions in the present order.
  Layout<N + 1> with_positions() const {
    Layout<N + 1> extended;
    for (int d = 0; d < ndim_; ++d) {
      typename Layout<N + 1>::Offsets strides;
      std::copy_n(dims_[d].strides.begin(), N, strides.begin());
      strides[N] = extended.numel();
      extended.push(dims_[d].size, strides);
    }
    return extended;
  }

 private:
  // Every stored dimension but a final empty one at least doubles a count that fits 63 bits.
  static constexpr int kCapacity = 64;

  static bool continues(const Dim& inner, const Offsets& strides) {
    for (int i = 0; i < N; ++i) {
      if (strides[i] != inner.size * inner.strides[i]) return false;
    }
    return true;
  }

  int ndim_ = 0;
  int64_t numel_ = 1;
  Dim dims_[kCapacity];
};

struct PieceLimits {
  int ndim;
  // Bounds both a piece's element count and every operand's reach.
  int64_t elements;
};

template <int N>
bool is_one_piece(const Layout<N>& layout, PieceLimits limits) {
  for (int operand = 0; operand < N; ++operand) {
    if (layout.reach(operand) >= limits.elements) return false;
  }
  return layout.ndim() <= limits.ndim && layout.numel() <= limits.elements;
}

// Halves `layout` until each piece is within `limits`, and calls `visit(piece, offsets)` on each
// in turn, up to the first failure. This lets kernels index in 32 bits whatever the tensor's size.
template <int N, class Visit>
Status for_each_piece(const Layout<N>& layout, PieceLimits limits, const Visit& visit,
                      typename Layout<N>::Offsets offsets = {}) {
  if (layout.numel() == 0) return {};
  int cut = -1;
  if (layout.numel() > limits.elements) cut = layout.ndim() - 1;
  for (int operand = 0; operand < N && cut < 0; ++operand) {
    if (layout.reach(operand) < limits.elements) continue;
    const auto span = [&](int d) { return (layout[d].size - 1) * layout[d].strides[operand]; };
    cut = 0;
    for (int d = 1; d < layout.ndim(); ++d) cut = span(d) > span(cut) ? d : cut;
  }
  if (cut < 0 && layout.ndim() > limits.ndim) {
    cut = 0;
    for (int d = 1; d < layout.ndim(); ++d) cut = layout[d].size <= layout[cut].size ? d : cut;
  }
  if (cut < 0) return visit(layout, offsets);

  const int64_t front = layout[cut].size / 2;
  const Status status = for_each_piece(layout.with_size(cut, front), limits, visit, offsets);
  if (!status.ok()) return status;
  for (int i = 0; i < N; ++i) offsets[i] += front * layout[cut].strides[i];
  return for_each_piece(layout.with_size(cut, layout[cut].size - front), limits, visit, offsets);
}

}  // namespace tchk::kernels
