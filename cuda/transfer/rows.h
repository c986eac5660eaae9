// target[target_rows] = source[source_rows]: check the indices, order them, move the rows.
#pragma once

#include <cstddef>

#include "cuda/index/row_move.h"
#include "cuda/transfer/tuning.h"

namespace tchk::kernels {

// Why a copy wrote nothing. src/transfer/rows.rs decodes the same four words.
struct RowFault {
  enum Kind : int64_t {
    kNone,
    kIndexOutOfRange,  // position, index, rows
    kOverflow,         // count, capacity
    kLengthsDiffer,    // the target list's length, the source list's
  };
  Kind kind = kNone;
  int64_t details[3] = {};
};

struct RowList {
  // Signed indices of `index_width` bytes, or null for the range that begins at `start`.
  const void* indices = nullptr;
  int index_width = 0;
  int64_t stride = 0;
  int64_t start = 0;
  int64_t length = 0;
  // If not null, only this many entries are in use. More than `length` is a fault.
  const int64_t* count = nullptr;
  // A range as long as the other list.
  bool follows = false;
  // Valid indices are below this.
  int64_t rows = 0;

  TCHK_HOST_DEVICE int64_t operator[](int64_t position) const {
    if (indices == nullptr) return start + position;
    return index_width == 4 ? static_cast<const int32_t*>(indices)[position * stride]
                            : static_cast<const int64_t*>(indices)[position * stride];
  }
  TCHK_HOST_DEVICE bool admits(int64_t index) const { return index >= 0 && index < rows; }
};

// The most entries that two lists can pair up.
inline int64_t max_pairs(const RowList& target, const RowList& source) {
  if (target.follows) return source.length;
  return source.follows ? target.length : std::min(target.length, source.length);
}

// Reads the lists' counts, and returns the number of pairs or else sets `fault`.
TCHK_HOST_DEVICE int64_t count_pairs(const RowList& target, const RowList& source,
                                     RowFault& fault) {
  const RowList* lists[] = {&target, &source};
  int64_t used[2];
  TCHK_UNROLL
  for (int side = 0; side < 2; ++side) {
    used[side] = lists[side]->count ? *lists[side]->count : lists[side]->length;
    if (used[side] < 0 || used[side] > lists[side]->length) {
      fault = {RowFault::kOverflow, {used[side], lists[side]->length}};
      return 0;
    }
  }
  if (target.follows) return used[1];
  if (source.follows || used[0] == used[1]) return used[0];
  fault = {RowFault::kLengthsDiffer, {used[0], used[1]}};
  return 0;
}

// The fault, if any, of the pair of indices at `position`. A bad target is reported first.
TCHK_HOST_DEVICE RowFault check_pair(const RowList& targets, int64_t target, const RowList& sources,
                                     int64_t source, int64_t position) {
  if (!targets.admits(target)) {
    return {RowFault::kIndexOutOfRange, {position, target, targets.rows}};
  }
  if (!sources.admits(source)) {
    return {RowFault::kIndexOutOfRange, {position, source, sources.rows}};
  }
  return {};
}

struct RowCopy {
  static constexpr int64_t kMaxPairs = int64_t{1} << 30;

  RowStack stack;
  RowList target_rows;
  RowList source_rows;
  // `PairPasses::bytes` of GPU memory.
  void* scratch = nullptr;
  // In pinned host memory. Written only on a fault, and so may be null for valid lists.
  RowFault* fault = nullptr;
};

// The passes that a copy needs, and where each keeps its data in the scratch.
struct PairPasses {
  static constexpr size_t kHeaderBytes = kGpuLineBytes;

  explicit PairPasses(const RowCopy& copy)
      : pairs(max_pairs(copy.target_rows, copy.source_rows)),
        host_is_target(copy.stack[0].host_side == HostSide::kTarget) {
    if (copy.target_rows.indices && pairs > 1) claim_bits = ceil_log2(2 * pairs);

    // Pairs that move at the same time need only be near each other, so a counting sort will do.
    const RowList& host = host_is_target ? copy.target_rows : copy.source_rows;
    if (copy.stack[0].host_side != HostSide::kNeither && host.indices &&
        pairs >= tuning::kMinPairsToOrder) {
      bucket_shift =
          std::max(0, ceil_log2(host.rows) - std::min(ceil_log2(pairs), tuning::kMaxBucketBits));
      buckets = (host.rows >> bucket_shift) + 1;
    }

    const auto reserve = [this](int64_t size) {
      bytes += round_up(size, kGpuLineBytes);
      return bytes - round_up(size, kGpuLineBytes);
    };
    claims_at = reserve(claim_bits > 0 ? int64_t{4} << claim_bits : 0);
    buckets_at = reserve(buckets > 0 ? 8 * (buckets + 1) : 0);
    zeroed_bytes = bytes;
    checked_at = reserve(16 * pairs);
    places_at = reserve(buckets > 0 ? 8 * pairs : 0);
    ordered_at = reserve(buckets > 0 ? 16 * pairs : 0);
  }

  int64_t pairs;
  bool host_is_target;
  // The size of the hash table that finds repeated targets, or 0 if none can repeat.
  int claim_bits = 0;
  // 0 if the pairs stay in the order given.
  int64_t buckets = 0;
  int bucket_shift = 0;
  size_t bytes = kHeaderBytes;
  size_t zeroed_bytes, claims_at, buckets_at, checked_at, places_at, ordered_at;
};

// Writes no row if there is a fault. A repeated target gets the last of its sources.
TCHK_LAUNCHER(copy_rows(const RowCopy& copy, Stream stream));

}  // namespace tchk::kernels
