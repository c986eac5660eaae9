// One pass, so that early tiles cross PCIe while later ones are still being compared. Tiles
// learn their rank from those before them by Merrill and Garland's decoupled look-back.
#include "cuda/transfer/changes.h"

#include "cuda/compact/pack.cuh"
#include "cuda/transfer/tuning.h"

namespace tchk::kernels {
namespace {

constexpr int kWordsPerThread = kMaxWarpStrips;
constexpr int kWindow = tuning::kChangeWindow;
// Windows start at a multiple of this rank, so that a warp's stores fill whole host lines.
constexpr int kWindowAlignment = 64;

// A tile's state is zero until it has counted, then a count tagged with one of these.
constexpr uint64_t kOwnCount = uint64_t{1} << 62;
constexpr uint64_t kCountThroughTile = uint64_t{1} << 63;

template <class T>
struct Differs {
  using Element = T;

  __device__ __forceinline__ uint32_t vector(int64_t position) const {
    auto vec = Vector<T>::load_aligned(current + position);
    const auto old = Vector<T>::load_aligned(base + position);
#pragma unroll
    for (int i = 0; i < vec.kWords; ++i) vec.words[i] ^= old.words[i];
    return vec.nonzero_bits();
  }

  template <int Count>
  __device__ __forceinline__ void test(const uint64_t (&positions)[Count],
                                       bool (&results)[Count]) const {
    uint64_t at[Count][Changes::kOperands];
    indexer.locate(positions, at);
#pragma unroll
    for (int k = 0; k < Count; ++k) {
      results[k] = any_bit(current[at[k][Changes::kCurrent]] ^ base[at[k][Changes::kBase]]);
    }
  }

  const T* current;
  T* base;
  WholeIndexer<Changes::kOperands> indexer;
};

template <class T>
struct Report {
  int64_t capacity;
  int64_t* indices;
  T* values;
  int64_t* total;
  // The state of the last tile of the tensor before, or null.
  const uint64_t* earlier;
  uint32_t* unread;
};

// The 32 flags from `first_bit` on.
__device__ __forceinline__ uint32_t word_of(const uint32_t* flags, const Extent& extent,
                                            int64_t first_bit) {
  const auto word = [&](int64_t at) { return at >= 0 && 32 * at < extent.numel ? flags[at] : 0; };
  return __funnelshift_l(word(first_bit / 32 - 1), word(first_bit / 32), extent.lead);
}

// Publishes this tile's count and returns the number of changes before it. One warp calls it.
__device__ int64_t look_back(volatile uint64_t* states, const uint64_t* earlier, int64_t tile,
                             int count) {
  if (lane_id() == 0) states[tile] = kOwnCount | count;
  int64_t before = 0;
  for (int64_t nearest = tile - 1;; nearest -= kWarpSize) {
    const int64_t other = nearest - lane_id();
    uint64_t state = kCountThroughTile;
    if (other >= 0) {
      while ((state = states[other]) == 0) __nanosleep(64);
    } else if (earlier) {
      state = *earlier;
    }
    const uint32_t complete = __ballot_sync(kAllLanes, state >= kCountThroughTile);
    const bool counts = complete == 0 || lane_id() < __ffs(complete);
    before += warp_sum(counts ? static_cast<int64_t>(state & (kOwnCount - 1)) : 0);
    if (complete != 0) break;
  }
  if (lane_id() == 0) states[tile] = kCountThroughTile | (before + count);
  return before;
}

template <class T>
__global__ void __launch_bounds__(kTileThreads, 4)
    report_changes(const __grid_constant__ Differs<T> differs, const Extent extent,
                   const Report<T> report, unsigned long long* scratch) {
  __shared__ uint32_t words[kTileThreads * kWordsPerThread];
  __shared__ uint16_t window[kWindow];
  __shared__ int64_t tile, tile_rank;

  // Tiles go out in the order that blocks start, so a block only waits for running ones.
  if (threadIdx.x == 0) tile = static_cast<int64_t>(atomicAdd(scratch, 1));
  __syncthreads();
  const int64_t first_bit = tile * Changes::kTileElements;
#pragma unroll 1
  for (int strip = warp_id() * kMaxWarpStrips; strip < (warp_id() + 1) * kMaxWarpStrips; ++strip) {
    const int at = strip * kWarpSize + lane_id();
    words[at] = pack_strip(differs, extent, first_bit + strip * kStripElements);
    if (report.unread) words[at] |= word_of(report.unread, extent, first_bit + 32 * at);
  }
  __syncwarp();

  const uint32_t* own_words = words + threadIdx.x * kWordsPerThread;
  int mine = 0;
#pragma unroll
  for (int w = 0; w < kWordsPerThread; ++w) mine += __popc(own_words[w]);
  const BlockSums sums = sum_over_threads(mine);
  if (warp_id() == 0) {
    const int64_t before =
        look_back(reinterpret_cast<uint64_t*>(scratch + 1), report.earlier, tile, sums.total);
    if (lane_id() == 0) tile_rank = before;
    if (lane_id() == 0 && tile + 1 == gridDim.x) *report.total = before + sums.total;
  }
  __syncthreads();

  // From here on, ranks are relative to the tile.
  const int own_rank = sums.before;
  const int reported =
      static_cast<int>(max(int64_t{0}, min(int64_t{sums.total}, report.capacity - tile_rank)));
  for (int start = -static_cast<int>(tile_rank % kWindowAlignment); start < reported;
       start += kWindow) {
    if (own_rank < start + kWindow && own_rank + mine > start) {
      int at = own_rank - start;
      for (int w = 0; w < kWordsPerThread; ++w) {
        const int word_bit = (threadIdx.x * kWordsPerThread + w) * 32;
        for (uint32_t word = own_words[w]; word != 0; word &= word - 1, ++at) {
          if (at >= 0 && at < kWindow) window[at] = word_bit + __ffs(word) - 1;
        }
      }
    }
    __syncthreads();
    for (int i = threadIdx.x; i < kWindow && start + i < reported; i += kTileThreads) {
      if (start + i < 0) continue;
      const int64_t position = first_bit - extent.lead + window[i];
      uint64_t at[Changes::kOperands];
      differs.indexer.locate(position, at);
      const T value = differs.current[at[Changes::kCurrent]];
      differs.base[at[Changes::kBase]] = value;
      if (report.unread) atomicAnd(&report.unread[position / 32], ~(1u << position % 32));
      report.indices[tile_rank + start + i] = position;
      report.values[tile_rank + start + i] = value;
    }
    __syncthreads();
  }
}

__global__ void set_flags(uint32_t* flags, const int64_t* indices, int64_t capacity,
                          const int64_t* ranks) {
  const int64_t end = min(ranks[1], capacity), stride = gridDim.x * blockDim.x;
  for (int64_t at = ranks[0] + blockIdx.x * blockDim.x + threadIdx.x; at < end; at += stride) {
    atomicOr(&flags[indices[at] / 32], 1u << indices[at] % 32);
  }
}

// Moves `earlier` on to this tensor's last state.
Status launch(const Changes& changes, uint64_t* scratch, const uint64_t*& earlier, Stream stream) {
  const int lead = vector_lead(changes.base, changes.width);
  const bool consecutive = changes.layout.numel() > 0 &&
                           changes.layout.is_consecutive(Changes::kCurrent) &&
                           changes.layout.is_consecutive(Changes::kBase) &&
                           vector_lead(changes.current, changes.width) == lead;
  const Extent extent = {changes.layout.numel(), consecutive ? lead : 0, consecutive};

  return with_bits(changes.width, [&](auto bits) {
    using T = decltype(bits);
    const Differs<T> differs = {static_cast<const T*>(changes.current),
                                static_cast<T*>(changes.base),
                                WholeIndexer<Changes::kOperands>(changes.layout)};
    const Report<T> report = {changes.capacity, changes.indices, static_cast<T*>(changes.values),
                              changes.total,    earlier,         changes.unread};
    // Even an empty tensor gets a tile, which reports the total.
    const unsigned tiles =
        std::max(1u, blocks_for(extent.numel + extent.lead, Changes::kTileElements));
    report_changes<<<tiles, kTileThreads, 0, stream>>>(
        differs, extent, report, reinterpret_cast<unsigned long long*>(scratch));
    earlier = scratch + tiles;
    return launched();
  });
}

}  // namespace

Status find_changes(const std::vector<Changes>& all, void* scratch, Stream stream) {
  size_t bytes = 0;
  for (const Changes& changes : all) bytes += changes.scratch_bytes();
  Status status = {cudaMemsetAsync(scratch, 0, bytes, stream)};
  auto* words = static_cast<uint64_t*>(scratch);
  const uint64_t* earlier = nullptr;
  for (const Changes& changes : all) {
    if (status.ok()) status = launch(changes, words, earlier, stream);
    words += changes.scratch_bytes() / sizeof(uint64_t);
  }
  return status;
}

Status flag_listed(uint32_t* flags, const int64_t* indices, int64_t capacity, const int64_t* ranks,
                   Stream stream) {
  // The indices cross PCIe, which a few blocks fill.
  constexpr int kBlocks = 32;
  set_flags<<<kBlocks, kTileThreads, 0, stream>>>(flags, indices, capacity, ranks);
  return launched();
}

}  // namespace tchk::kernels
