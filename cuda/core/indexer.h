// Turns a position in a layout into each operand's offset, with no hardware division.
#pragma once

#include <type_traits>

#include "cuda/core/layout.h"

namespace tchk::kernels {

// Division by a fixed number as a multiply and a shift (Granlund and Montgomery's round-up
// method). Index is uint32_t or uint64_t, and dividends must leave its top bit clear.
template <class Index>
class Divider {
  static constexpr int kBits = 8 * sizeof(Index);
  using Wide = std::conditional_t<kBits == 32, uint64_t, __uint128_t>;

 public:
  Divider() = default;
  explicit Divider(int64_t divisor) : divisor_(divisor), shift_(ceil_log2(divisor)) {
    const Wide excess = (Wide{1} << shift_) - divisor_;
    multiplier_ = static_cast<Index>((excess << kBits) / divisor_ + 1);
  }

  TCHK_HOST_DEVICE Index divisor() const { return divisor_; }

  // Replaces `n` by the quotient and returns the remainder.
  TCHK_HOST_DEVICE Index divide(Index& n) const {
    const Index quotient = (high_product(n) + n) >> shift_;
    const Index remainder = n - quotient * divisor_;
    n = quotient;
    return remainder;
  }

  TCHK_HOST_DEVICE Index remainder(Index n) const { return divide(n); }

 private:
  TCHK_HOST_DEVICE Index high_product(Index n) const {
#ifdef __CUDA_ARCH__
    if constexpr (kBits == 32) {
      return __umulhi(n, multiplier_);
    } else {
      return __umul64hi(n, multiplier_);
    }
#else
    return static_cast<Index>(Wide{n} * multiplier_ >> kBits);
#endif
  }

  Index divisor_ = 1;
  Index multiplier_ = 1;
  int shift_ = 0;
};

template <class Index, int N, int MaxDims>
class Indexer {
 public:
  Indexer() = default;
  // Indexes the dimensions from `first_dim` outward, of which there are at most MaxDims.
  explicit Indexer(const Layout<N>& layout, int first_dim = 0) {
    if (layout.numel() == 0) return;
    for (int d = first_dim; d < layout.ndim(); ++d) {
      const bool outermost = d + 1 == layout.ndim();
      if (!outermost) sizes_[inner_ndim_] = Divider<Index>(layout[d].size);
      Index* strides = outermost ? outer_strides_ : inner_strides_[inner_ndim_++];
      for (int i = 0; i < N; ++i) strides[i] = static_cast<Index>(layout[d].strides[i]);
    }
  }

  // Locates several positions at once, so that they share the loop over dimensions.
  template <int Count>
  TCHK_HOST_DEVICE void locate(const Index (&positions)[Count], Index (&offsets)[Count][N]) const {
    Index rest[Count];
    TCHK_UNROLL
    for (int k = 0; k < Count; ++k) {
      rest[k] = positions[k];
      for (int i = 0; i < N; ++i) offsets[k][i] = 0;
    }
    TCHK_NO_UNROLL
    for (int d = 0; d < inner_ndim_; ++d) {
      TCHK_UNROLL
      for (int k = 0; k < Count; ++k) {
        const Index coordinate = sizes_[d].divide(rest[k]);
        for (int i = 0; i < N; ++i) offsets[k][i] += coordinate * inner_strides_[d][i];
      }
    }
    TCHK_UNROLL
    for (int k = 0; k < Count; ++k) {
      for (int i = 0; i < N; ++i) offsets[k][i] += rest[k] * outer_strides_[i];
    }
  }

  TCHK_HOST_DEVICE void locate(Index position, Index (&offsets)[N]) const {
    const Index positions[1] = {position};
    Index located[1][N];
    locate(positions, located);
    for (int i = 0; i < N; ++i) offsets[i] = located[0][i];
  }

 private:
  int inner_ndim_ = 0;
  Index outer_strides_[N] = {};
  Divider<Index> sizes_[MaxDims - 1];
  Index inner_strides_[MaxDims - 1][N] = {};
};

// For kernels whose work `for_each_piece` cuts to `kPieceLimits`.
constexpr PieceLimits kPieceLimits = {/*ndim=*/12, /*elements=*/int64_t{1} << 30};
template <int N>
using PieceIndexer = Indexer<uint32_t, N, kPieceLimits.ndim>;

// For kernels that must see a whole tensor, because they count or order its elements.
constexpr int kMaxWholeDims = 8;
template <int N>
using WholeIndexer = Indexer<uint64_t, N, kMaxWholeDims>;

// Stands in for WholeIndexer<1> on a consecutive layout, and frees a kernel's registers.
struct ConsecutiveIndexer {
  ConsecutiveIndexer() = default;
  explicit ConsecutiveIndexer(const Layout<1>&) {}

  template <int Count>
  TCHK_HOST_DEVICE void locate(const uint64_t (&positions)[Count],
                               uint64_t (&offsets)[Count][1]) const {
    TCHK_UNROLL
    for (int k = 0; k < Count; ++k) offsets[k][0] = positions[k];
  }
};

// Stands in for WholeIndexer<1> on a layout that `fits`, with a third of the instructions.
class NarrowIndexer {
 public:
  static bool fits(const Layout<1>& layout) {
    return std::max(layout.numel(), layout.reach(0)) <= INT32_MAX;
  }

  NarrowIndexer() = default;
  explicit NarrowIndexer(const Layout<1>& layout) : indexer_(layout) {}

  template <int Count>
  TCHK_HOST_DEVICE void locate(const uint64_t (&positions)[Count],
                               uint64_t (&offsets)[Count][1]) const {
    uint32_t narrow[Count], located[Count][1];
    TCHK_UNROLL
    for (int k = 0; k < Count; ++k) narrow[k] = static_cast<uint32_t>(positions[k]);
    indexer_.locate(narrow, located);
    TCHK_UNROLL
    for (int k = 0; k < Count; ++k) offsets[k][0] = located[k][0];
  }

 private:
  Indexer<uint32_t, 1, kMaxWholeDims> indexer_;
};

// Calls `visit` with a value of the cheapest indexer type that will do.
template <class Visit>
auto with_indexer(bool consecutive, const Visit& visit) {
  return consecutive ? visit(ConsecutiveIndexer()) : visit(WholeIndexer<1>());
}

template <class Indexer>
constexpr bool kIsConsecutive = std::is_same_v<Indexer, ConsecutiveIndexer>;

}  // namespace tchk::kernels
