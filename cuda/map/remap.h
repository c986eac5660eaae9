// A copy in which each dimension has its own rule for where a coordinate comes from. That lets one
// kernel do roll, flip, padding, triangles and nearest upsampling, each in one pass.
//
//   target coordinate       0 1 2 3 4 5
//   kWrap, shift 4          4 5 0 1 2 3
//   kPad, shift 1, of 3     - 0 1 2 - -      "-" takes the fill value
//   kNearest, scale 0.5     0 0 1 1 2 2
//
// A flip is kSame with a negative stride. The target is dense, and a thread makes a vector of it.
#pragma once

#include "cuda/core/indexer.h"

namespace tchk::kernels {

enum class Rule : uint32_t { kSame, kWrap, kPad, kNearest, kNearestExact, kTriangle };

struct RemapDim {
  // Of the target.
  int64_t size;
  // Of the source.
  int64_t stride;
  int64_t source_size = size;
  Rule rule = Rule::kSame;
  // Under kTriangle, the coordinate times this, 1 or -1, is added to the element's margin.
  int64_t shift = 0;
  float scale = 1;
};

class Remap {
 public:
  static constexpr int kMaxDims = 8;

  // Appends a dimension, from the target's innermost outward. False if there is no room.
  bool push(RemapDim dim) {
    if (dim.size == 1 && dim.rule == Rule::kSame) return true;
    if (ndim_ > 0 && dims_[ndim_ - 1].rule == Rule::kSame && is_scalable(dim) &&
        dim.stride == dims_[ndim_ - 1].size * dims_[ndim_ - 1].stride) {
      const RemapDim& inner = dims_[--ndim_];
      dim = {dim.size * inner.size, inner.stride, dim.source_size * inner.size, dim.rule,
             dim.shift * inner.size};
    }
    if (ndim_ == kMaxDims) return false;
    dims_[ndim_++] = dim;
    return true;
  }

  int ndim() const { return ndim_; }
  const RemapDim& operator[](int dim) const { return dims_[dim]; }

  int64_t numel() const {
    int64_t product = 1;
    for (int d = 0; d < ndim_; ++d) product *= dims_[d].size;
    return product;
  }

  // Whether 32 bits hold every position, coordinate and offset.
  bool is_narrow() const {
    int64_t reach = 0;
    for (int d = 0; d < ndim_; ++d) {
      reach += dims_[d].source_size * std::max<int64_t>(std::abs(dims_[d].stride), 1);
    }
    return std::max(numel(), reach) <= kPieceLimits.elements;
  }

  // Regroups the elements into the widest, up to a vector, that no rule splits. Returns that width.
  int widen(int width, uintptr_t source_address) {
    if (ndim_ == 0 || dims_[0].stride != 1 || !is_scalable(dims_[0])) return width;
    RemapDim& inner = dims_[0];
    uint64_t combined = inner.size | inner.source_size | inner.shift | start;
    for (int d = 1; d < ndim_; ++d) combined |= dims_[d].stride;
    const int factor = widest_access(combined * width | source_address) / width;
    for (int64_t* number : {&inner.size, &inner.source_size, &inner.shift, &start})
      *number /= factor;
    for (int d = 1; d < ndim_; ++d) dims_[d].stride /= factor;
    return width * factor;
  }

  // The offset in the source of coordinates that are all 0.
  int64_t start = 0;
  // An element whose margin ends up negative takes the fill value. This is where margins start.
  int64_t margin = 0;
  Pattern fill;

 private:
  // Whether the rule moves whole runs, and so holds for smaller or larger elements too.
  static bool is_scalable(const RemapDim& dim) {
    return dim.rule == Rule::kSame || dim.rule == Rule::kWrap || dim.rule == Rule::kPad;
  }

  int ndim_ = 0;
  RemapDim dims_[kMaxDims];
};

// `target` is aligned to a vector.
TCHK_LAUNCHER(remap(void* target, const void* source, Remap op, int width, Stream stream));

// Index is uint32_t or uint64_t. Its sums wrap around, which makes negative numbers work.
template <class Index>
class RemapPlan {
 public:
  using Signed = std::make_signed_t<Index>;

  // Where an element comes from.
  struct Origin {
    Index offset;
    Signed margin;
  };

  explicit RemapPlan(const Remap& op)
      : numel_(op.numel()),
        ndim_(std::max(op.ndim(), 1)),
        first_{static_cast<Index>(op.start), static_cast<Signed>(op.margin)} {
    for (int d = 0; d < op.ndim(); ++d) {
      dims_[d] = {Divider<Index>(op[d].size),
                  static_cast<Index>(op[d].stride),
                  static_cast<Index>(op[d].source_size),
                  static_cast<Index>(op[d].shift),
                  op[d].scale,
                  op[d].rule};
    }
  }

  TCHK_HOST_DEVICE Index numel() const { return numel_; }

  // Calls `visit(k, origin)` for `Count` positions in a row from this one. Those past the end wrap
  // around, and so have origins too.
  template <int Count, class Visit>
  TCHK_HOST_DEVICE void for_each_origin(Index position, const Visit& visit) const {
    // A few at a time, to spare registers.
    constexpr int kAtOnce = std::min(Count, 4);
    const Index length = dims_[0].size.divisor();
    // Elements that lie in two rows at most need the outer dimensions followed only twice.
    const bool has_two_rows = Count > 2 && length >= Count;
    Index first_row = position;
    const Index first_column = dims_[0].size.divide(first_row);
    Index two_rows[2] = {first_row, first_row + 1};
    Origin starts[2] = {};
    if (has_two_rows) locate_rows(two_rows, starts);

    TCHK_UNROLL
    for (int first = 0; first < Count; first += kAtOnce) {
      Index rows[kAtOnce], columns[kAtOnce];
      Origin origins[kAtOnce];
      if (has_two_rows) {
        TCHK_UNROLL
        for (int k = 0; k < kAtOnce; ++k) {
          const Index column = first_column + first + k;
          const bool is_in_next = column >= length;
          columns[k] = is_in_next ? column - length : column;
          origins[k] = {is_in_next ? starts[1].offset : starts[0].offset,
                        is_in_next ? starts[1].margin : starts[0].margin};
        }
      } else {
        TCHK_UNROLL
        for (int k = 0; k < kAtOnce; ++k) {
          columns[k] = dims_[0].size.divide(rows[k] = position + first + k);
        }
        locate_rows(rows, origins);
      }
      follow(dims_[0], columns, origins);
      TCHK_UNROLL
      for (int k = 0; k < kAtOnce; ++k) visit(first + k, origins[k]);
    }
  }

 private:
  struct Dim {
    Divider<Index> size;
    Index stride = 0, source_size = 1, shift = 0;
    float scale = 1;
    Rule rule = Rule::kSame;
  };

  template <int Count>
  TCHK_HOST_DEVICE void locate_rows(Index (&rows)[Count], Origin (&origins)[Count]) const {
    TCHK_UNROLL
    for (int k = 0; k < Count; ++k) origins[k] = first_;
    TCHK_NO_UNROLL
    for (int d = 1; d < ndim_; ++d) {
      Index coordinates[Count];
      TCHK_UNROLL
      for (int k = 0; k < Count; ++k) coordinates[k] = dims_[d].size.divide(rows[k]);
      follow(dims_[d], coordinates, origins);
    }
  }

  template <int Count>
  static TCHK_HOST_DEVICE void follow(const Dim& dim, Index (&coordinates)[Count],
                                      Origin (&origins)[Count]) {
    const auto each = [&](const auto& source_of) {
      TCHK_UNROLL
      for (int k = 0; k < Count; ++k) {
        origins[k].offset += source_of(coordinates[k], origins[k].margin) * dim.stride;
      }
    };
    if (dim.rule == Rule::kSame) {
      each([](Index at, Signed&) { return at; });
    } else if (dim.rule == Rule::kWrap) {
      each([&](Index at, Signed&) {
        return std::min<Index>(at + dim.shift, at + dim.shift - dim.source_size);
      });
    } else if (dim.rule == Rule::kPad) {
      each([&](Index at, Signed& margin) {
        if (at - dim.shift >= dim.source_size) margin = -1;
        return at - dim.shift;
      });
    } else if (dim.rule == Rule::kTriangle) {
      each([&](Index at, Signed& margin) {
        margin += static_cast<Signed>(at * dim.shift);
        return at;
      });
    } else {
      // In f32, as aten does it.
      const float half = dim.rule == Rule::kNearestExact ? 0.5f : 0;
      each([&](Index at, Signed&) {
        const float scaled = (static_cast<float>(at) + half) * dim.scale;
        return std::min<Index>(static_cast<Index>(scaled), dim.source_size - 1);
      });
    }
  }

  Index numel_;
  int ndim_;
  Origin first_;
  Dim dims_[Remap::kMaxDims];
};

}  // namespace tchk::kernels
