// A finder says how many rows there are to look at, and whether and where each moves.
#pragma once

#include "cuda/index/picker.cuh"
#include "cuda/index/row_slot.cuh"

namespace tchk::kernels {

constexpr int kTarget = RowTensors::kTarget;
constexpr int kSource = RowTensors::kSource;

struct ListedFinder {
  ListedFinder(const RowTensors& tensors, const TrustedPairs& pairs)
      : pairs(pairs), strides{tensors.row_strides[kTarget], tensors.row_strides[kSource]} {}

  __device__ __forceinline__ int64_t length() const {
    return pairs.count ? *pairs.count : pairs.length;
  }

  __device__ __forceinline__ bool find(const RowMove& move, int64_t i, RowAddresses& row) const {
    const int64_t target = pairs.targets ? pairs.targets[i * pairs.stride] : i;
    const int64_t source = pairs.sources ? pairs.sources[i * pairs.stride] : i;
    row = move.row_at(target * strides[kTarget], source * strides[kSource]);
    return source >= 0;
  }

  TrustedPairs pairs;
  int64_t strides[RowTensors::kOperands];
};

// Takes each listed row from all the tensors of a stack in turn, which is the order of the host's.
struct StackedFinder {
  static constexpr size_t kMaxTensors = 192;

  // `joint` stands for all of `tensors`, as `joined` makes it.
  StackedFinder(const RowTensors& joint, const RowTensors* tensors, size_t count,
                const TrustedPairs& pairs)
      : listed(joint, pairs), per_pair(count) {
    for (size_t i = 0; i < count; ++i) {
      for (const int operand : {kTarget, kSource}) {
        shifts[i].of[operand] = tensors[i].row_address(operand, 0) - joint.row_address(operand, 0);
      }
    }
  }

  __device__ __forceinline__ int64_t length() const { return listed.length() * per_pair.divisor(); }

  __device__ __forceinline__ bool find(const RowMove& move, int64_t i, RowAddresses& row) const {
    uint64_t pair = i;
    const RowAddresses shift = shifts[per_pair.divide(pair)];
    const bool moves = listed.find(move, pair, row);
    row.of[kTarget] += shift.of[kTarget];
    row.of[kSource] += shift.of[kSource];
    return moves;
  }

  ListedFinder listed;
  Divider<uint64_t> per_pair;
  RowAddresses shifts[kMaxTensors];
};

struct MaskedFinder {
  explicit MaskedFinder(const MaskedRows& rows)
      : mask(rows.mask), rows(rows.layout.numel()), indexer(rows.layout) {}

  __device__ __forceinline__ int64_t length() const { return rows; }

  __device__ __forceinline__ bool find(const RowMove& move, int64_t i, RowAddresses& row) const {
    uint64_t at[MaskedRows::kOperands];
    indexer.locate(i, at);
    row = move.row_at(at[MaskedRows::kTarget], at[MaskedRows::kSource]);
    return mask[at[MaskedRows::kMask]] != 0;
  }

  const uint8_t* mask;
  int64_t rows;
  WholeIndexer<MaskedRows::kOperands> indexer;
};

struct IndexedFinder {
  explicit IndexedFinder(const IndexedCopy& copy)
      : picker(copy),
        rows(copy.layout.numel() / copy.layout[0].size),
        indexer(copy.layout, /*first_dim=*/1) {}

  __device__ __forceinline__ int64_t length() const { return rows; }

  __device__ __forceinline__ bool find(const RowMove& move, int64_t i, RowAddresses& row) const {
    uint64_t at[IndexedCopy::kOperands];
    indexer.locate(i, at);
    const int64_t index = picker.read(at[IndexedCopy::kIndex]);
    const auto offset = [&](int operand) { return at[operand] + picker.offset(operand, index); };
    row = move.row_at(offset(IndexedCopy::kTarget), offset(IndexedCopy::kSource));
    if (!picker.is_valid(index)) picker.reject(index);
    return picker.is_valid(index);
  }

  Picker picker;
  int64_t rows;
  WholeIndexer<IndexedCopy::kOperands> indexer;
};

}  // namespace tchk::kernels
