#include "cuda/map/ranges.h"

#include "cuda/core/launch.cuh"

namespace tchk::kernels {
namespace {

constexpr int kThreads = 256;
constexpr int kVectorsPerThread = 4;
constexpr int64_t kTileBytes = kThreads * kVectorsPerThread * kVectorBytes;
// A launch takes longer the more arguments it has, so few ranges get a short table.
constexpr int kFewRanges = 8, kSomeRanges = 32, kMaxRanges = 144;

template <int Capacity>
struct RangeTable {
  RangeCopy ranges[Capacity];
  // The tiles of each range and of all before it.
  uint32_t end_tiles[Capacity];
  int count;
};
static_assert(sizeof(RangeTable<kMaxRanges>) <= kMaxArgumentBytes);

template <int Capacity>
__global__ void __launch_bounds__(kThreads)
    copy_range_tiles(const __grid_constant__ RangeTable<Capacity> table) {
  int low = 0;
  for (int high = table.count - 1; low < high;) {
    const int middle = (low + high) / 2;
    table.end_tiles[middle] <= blockIdx.x ? low = middle + 1 : high = middle;
  }
  const RangeCopy& range = table.ranges[low];
  const int64_t tile = blockIdx.x - (low > 0 ? table.end_tiles[low - 1] : 0);
  const auto* source = static_cast<const char*>(range.source);
  auto* target = static_cast<char*>(range.target);

  const int64_t bytes = range.bytes;
  const int64_t head = min(bytes, static_cast<int64_t>(-address_of(source) % kVectorBytes));
  const int64_t vectors = (bytes - head) / kVectorBytes, tail = head + vectors * kVectorBytes;
  if (tile == 0 && threadIdx.x < head) target[threadIdx.x] = source[threadIdx.x];
  if (const int64_t at = tail + threadIdx.x; tile == 0 && at < bytes) target[at] = source[at];

  const int64_t first = tile * kThreads * kVectorsPerThread + threadIdx.x;
  uint4 held[kVectorsPerThread];
#pragma unroll
  for (int k = 0; k < kVectorsPerThread; ++k) {
    const int64_t vector = first + k * kThreads;
    if (vector < vectors) held[k] = reinterpret_cast<const uint4*>(source + head)[vector];
  }
#pragma unroll
  for (int k = 0; k < kVectorsPerThread; ++k) {
    const int64_t vector = first + k * kThreads;
    if (vector < vectors) reinterpret_cast<uint4*>(target + head)[vector] = held[k];
  }
}

template <int Capacity>
Status launch_ranges(const RangeCopy* ranges, int count, Stream stream) {
  RangeTable<Capacity> table = {};
  table.count = count;
  uint32_t tiles = 0;
  for (int i = 0; i < count; ++i) {
    table.ranges[i] = ranges[i];
    table.end_tiles[i] = tiles += blocks_for(ranges[i].bytes, kTileBytes);
  }
  if (tiles == 0) return {};
  copy_range_tiles<<<tiles, kThreads, 0, stream>>>(table);
  return launched();
}

}  // namespace

Status copy_ranges(const RangeCopy* ranges, size_t count, Stream stream) {
  for (size_t done = 0; done < count; done += kMaxRanges) {
    const int batch = static_cast<int>(std::min<size_t>(count - done, kMaxRanges));
    const auto launch = batch <= kFewRanges    ? launch_ranges<kFewRanges>
                        : batch <= kSomeRanges ? launch_ranges<kSomeRanges>
                                               : launch_ranges<kMaxRanges>;
    const Status status = launch(ranges + done, batch, stream);
    if (!status.ok()) return status;
  }
  return {};
}

}  // namespace tchk::kernels
