// A team walks a row: up to a warp if the row's counts are consecutive, or else one thread.
//
// Rows that are too few to fill the GPU are cut into segments, with a team for each. The first
// count of a segment then stands in for scratch. With flags 1 1 0 | 1 0 1 | 1 1 1 the counts are:
//
//   after `count_segments`   2 . . | 2 . . | . . .
//   after `rank_segments`    0 . . | 2 . . | 4 . .
//   after `write_counts`     1 2 2 | 3 3 4 | 5 6 7
#include "cuda/compact/running_count.h"

#include <cmath>

#include "cuda/compact/tally.h"
#include "cuda/compact/tuning.h"
#include "cuda/core/launch.cuh"
#include "cuda/core/scan.cuh"

namespace tchk::kernels {
namespace {

constexpr int kThreads = tuning::kRunningThreads;
constexpr int kAtOnce = tuning::kRunningFlagsAtOnce;
constexpr int kCounts = RunningCount::kCounts;
constexpr int kFlags = RunningCount::kFlags;

template <class T>
struct Segment {
  const uint8_t* flags;
  T* counts;
  int length;
};

struct Segments {
  Segments(const RunningCount& count, const Gpu& gpu)
      : flags(count.flags),
        counts(count.counts),
        flag_stride(count.along.strides[kFlags]),
        count_stride(count.along.strides[kCounts]),
        row_length(count.along.size),
        length(row_length),
        rows(count.rows.numel()),
        starts(count.rows) {
    // Enough lanes to fill a sector, and more only if each then has a whole round to do.
    const int64_t useful =
        std::max<int64_t>(std::min(length, kSectorBytes / count.width), length / kAtOnce);
    lane_bits = count_stride == 1 ? ceil_log2(std::min<int64_t>(useful, kWarpSize)) : 0;
    const int lanes = 1 << lane_bits;
    const int64_t threads = count.rows.numel() * lanes, rounds = ceil_div(length, lanes * kAtOnce);
    if (threads < tuning::min_uncut_threads(gpu) && rounds > tuning::kMaxUncutRounds) {
      // One block ranks a row's segments. This many take it as long as a team takes to walk one.
      const auto balanced =
          static_cast<int64_t>(std::sqrt(rounds * tuning::kSegmentsRankedInRound));
      const int64_t segments = std::min<int64_t>(tuning::full_occupancy(gpu) / threads, balanced);
      length = ceil_div(rounds, segments) * lanes * kAtOnce;
    }
    per_row = ceil_div(row_length, length);
  }

  __host__ __device__ uint32_t size() const { return rows.divisor() * per_row; }

  // Adjacent numbers are of the same segment in adjacent rows.
  template <class T>
  __device__ __forceinline__ Segment<T> at(uint32_t number) const {
    uint64_t row[RunningCount::kOperands];
    starts.locate(rows.divide(number), row);
    const int start = number * length;
    return {flags + row[kFlags] + start * flag_stride,
            static_cast<T*>(counts) + row[kCounts] + start * count_stride,
            min(length, row_length - start)};
  }

  const uint8_t* flags;
  void* counts;
  int64_t flag_stride;
  int64_t count_stride;
  int row_length;
  int length;
  int per_row;
  // A team has two to this power of lanes.
  int lane_bits;
  Divider<uint32_t> rows;
  WholeIndexer<RunningCount::kOperands> starts;
};

// Nothing comes after the last segment of a row, so that is left out.
Status count_segments(const RunningCount& count, const Segments& segments, Stream stream) {
  Tally tally;
  tally.flags = count.flags;
  tally.totals = count.counts;
  tally.total = count.width == sizeof(int64_t) ? Total::kI64 : Total::kI32;
  tally.kept = count.rows;
  tally.kept.push(segments.per_row - 1, {segments.length * segments.count_stride,
                                         segments.length * segments.flag_stride});
  tally.counted.push(segments.length, {segments.flag_stride});
  const TallyPlan plan(tally, current_gpu());
  return count_flags(tally, plan, stream);
}

// A block takes a row, and each thread some adjacent segments of it.
template <class T>
__global__ void __launch_bounds__(kScanThreads)
    rank_segments(const __grid_constant__ Segments segments) {
  constexpr int kPerThread = 8;
  T* row = segments.at<T>(blockIdx.x).counts;
  const int64_t stride = segments.length * segments.count_stride;
  int earlier = 0;
  for (int batch = 0; batch < segments.per_row; batch += blockDim.x * kPerThread) {
    const int first = batch + threadIdx.x * kPerThread;
    int counts[kPerThread], own = 0;
#pragma unroll
    for (int k = 0; k < kPerThread; ++k) {
      own += counts[k] = first + k < segments.per_row - 1 ? row[(first + k) * stride] : 0;
    }
    const BlockSums sums = sum_over_threads(own);
    int rank = earlier + sums.before;
#pragma unroll
    for (int k = 0; k < kPerThread; ++k) {
      if (first + k < segments.per_row) row[(first + k) * stride] = rank;
      rank += counts[k];
    }
    earlier += sums.total;
    __syncthreads();
  }
}

template <class T>
__global__ void __launch_bounds__(kThreads)
    write_counts(const __grid_constant__ Segments segments) {
  const int lanes = 1 << segments.lane_bits, lane = threadIdx.x & (lanes - 1);
  const uint32_t team =
      blockIdx.x * (kThreads >> segments.lane_bits) + (threadIdx.x >> segments.lane_bits);
  // Teams that share a warp vote together, so one that has no segment still keeps up.
  const Segment<T> segment = team < segments.size() ? segments.at<T>(team) : Segment<T>{};
  int count = segments.per_row > 1 && segment.length > 0 ? *segment.counts : 0;
  // The first lane is about to overwrite that.
  __syncwarp();
  const int first_lane = lane_id() - lane;
  const uint32_t in_team = kAllLanes >> (kWarpSize - lanes) << first_lane;
  const uint32_t through_own = kAllLanes >> (kWarpSize - 1 - lane) << first_lane;
  const int64_t flag_stride = lanes * segments.flag_stride,
                count_stride = lanes * segments.count_stride;
  const uint8_t* flag = segment.flags + lane * segments.flag_stride;
  T* out = segment.counts + lane * segments.count_stride;
#pragma unroll 1
  for (int first = 0; first < segments.length; first += lanes * kAtOnce) {
    const auto exists = [&](int k) { return first + k * lanes + lane < segment.length; };
    uint8_t flags[kAtOnce];
#pragma unroll
    for (int k = 0; k < kAtOnce; ++k, flag += flag_stride) flags[k] = exists(k) ? *flag : 0;
#pragma unroll
    for (int k = 0; k < kAtOnce; ++k, out += count_stride) {
      const uint32_t set = __ballot_sync(kAllLanes, flags[k] != 0);
      if (exists(k)) *out = count + __popc(set & through_own);
      count += __popc(set & in_team);
    }
  }
}

template <class T>
Status launch(const RunningCount& count, Stream stream) {
  const Segments segments(count, current_gpu());
  if (segments.per_row > 1) {
    const Status counted = count_segments(count, segments, stream);
    if (!counted.ok()) return counted;
    const int threads = std::min<int>(round_up(segments.per_row, kWarpSize), kScanThreads);
    rank_segments<T><<<segments.rows.divisor(), threads, 0, stream>>>(segments);
  }
  const unsigned blocks = blocks_for(segments.size(), kThreads >> segments.lane_bits);
  write_counts<T><<<blocks, kThreads, 0, stream>>>(segments);
  return launched();
}

}  // namespace

Status count_running(const RunningCount& count, Stream stream) {
  return count.width == sizeof(int64_t) ? launch<int64_t>(count, stream)
                                        : launch<int32_t>(count, stream);
}

}  // namespace tchk::kernels
