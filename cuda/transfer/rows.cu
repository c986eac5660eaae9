// Turns the caller's row lists into trusted pairs, for cuda/index/ to move. A thread takes a pair:
//   check   copies both indices, tests their bounds, and counts the pair in its bucket
//   settle  reports the first fault, or else drops all but the last pair of each target
//   order   puts the pairs bucket by bucket, so that host rows are visited nearly in order
#include "cuda/transfer/rows.h"

#include "cuda/core/launch.cuh"
#include "cuda/core/scan.cuh"
#include "cuda/transfer/tuning.h"

namespace tchk::kernels {
namespace {

constexpr int kThreads = tuning::kPairThreads;
constexpr int kMaxPairsInOneBlock = 1024;
constexpr int64_t kSkipped = -1;

struct alignas(16) Pair {
  int64_t target;
  int64_t source;
};

struct Header {
  // The complement of the first bad position, so that zero means none and atomicMax finds it.
  unsigned long long first_bad;
  // How many pairs to move.
  int64_t count;
  RowFault fault;
};
static_assert(sizeof(Header) <= PairPasses::kHeaderBytes);

struct alignas(8) Place {
  uint32_t bucket;
  uint32_t within;
};

struct Workspace {
  Workspace(const RowCopy& copy, const PairPasses& plan)
      : target_rows(copy.target_rows),
        source_rows(copy.source_rows),
        plan(plan),
        scratch(static_cast<char*>(copy.scratch)) {}

  template <class T>
  TCHK_HOST_DEVICE T* at(size_t offset) const {
    return reinterpret_cast<T*>(scratch + offset);
  }
  TCHK_HOST_DEVICE Header* header() const { return at<Header>(0); }
  TCHK_HOST_DEVICE Pair* checked() const { return at<Pair>(plan.checked_at); }
  TCHK_HOST_DEVICE Pair* ordered() const { return at<Pair>(plan.ordered_at); }
  TCHK_HOST_DEVICE Place* places() const { return at<Place>(plan.places_at); }
  TCHK_HOST_DEVICE int64_t* buckets() const { return at<int64_t>(plan.buckets_at); }

  RowList target_rows;
  RowList source_rows;
  PairPasses plan;
  char* scratch;
};

__device__ __forceinline__ uint32_t own_position() { return blockIdx.x * kThreads + threadIdx.x; }

// Copies the indices, so that later kernels see what was checked, and counts each bucket.
__device__ __forceinline__ void check_position(const Workspace& work, uint32_t position) {
  RowFault fault;
  const int64_t count = count_pairs(work.target_rows, work.source_rows, fault);
  if (position == 0) work.header()->count = count, work.header()->fault = fault;
  if (position >= work.plan.pairs) return;
  if (position >= count) {
    work.checked()[position] = {kSkipped, kSkipped};
    return;
  }

  const Pair pair = {work.target_rows[position], work.source_rows[position]};
  work.checked()[position] = pair;
  if (!work.target_rows.admits(pair.target) || !work.source_rows.admits(pair.source)) {
    atomicMax(&work.header()->first_bad, ~static_cast<unsigned long long>(position));
  } else if (work.plan.buckets > 0) {
    const int64_t host_row = work.plan.host_is_target ? pair.target : pair.source;
    const auto bucket = static_cast<uint32_t>(host_row >> work.plan.bucket_shift);
    auto* size = reinterpret_cast<unsigned long long*>(work.buckets() + bucket);
    work.places()[position] = {bucket, static_cast<uint32_t>(atomicAdd(size, 1))};
  }
}

// Whenever two claims meet, the earlier position is skipped, so only the last one survives.
__device__ void claim_target(const Workspace& work, uint32_t position, int64_t target) {
  constexpr uint64_t kGoldenRatio = 0x9e3779b97f4a7c15;
  // A hash table of positions plus one.
  uint32_t* claims = work.at<uint32_t>(work.plan.claims_at);
  const uint32_t last_slot = (1u << work.plan.claim_bits) - 1;
  for (uint32_t slot = target * kGoldenRatio >> (64 - work.plan.claim_bits);;
       slot = (slot + 1) & last_slot) {
    const uint32_t holder = atomicCAS(claims + slot, 0, position + 1);
    if (holder == 0) return;
    if (work.checked()[holder - 1].target != target) continue;
    const uint32_t rival = atomicMax(claims + slot, position + 1) - 1;
    work.checked()[min(rival, position)].source = kSkipped;
    return;
  }
}

// Reports a fault and cancels the move, or else drops all but the last pair of each target.
__device__ __forceinline__ void settle_position(const Workspace& work, uint32_t position,
                                                RowFault* report) {
  Header& header = *work.header();
  if (header.first_bad == 0 && header.fault.kind == RowFault::kNone) {
    if (work.plan.claim_bits == 0 || position >= work.plan.pairs) return;
    const int64_t target = work.checked()[position].target;
    if (target != kSkipped) claim_target(work, position, target);
  } else if (position == 0) {
    header.count = 0;
    RowFault fault = header.fault;
    if (fault.kind == RowFault::kNone) {
      const auto bad = static_cast<int64_t>(~header.first_bad);
      const Pair pair = work.checked()[bad];
      fault = check_pair(work.target_rows, pair.target, work.source_rows, pair.source, bad);
    }
    *report = fault;
  }
}

__global__ void __launch_bounds__(kThreads) check_pairs(const __grid_constant__ Workspace work) {
  check_position(work, own_position());
}

__global__ void __launch_bounds__(kThreads)
    settle_pairs(const __grid_constant__ Workspace work, RowFault* report) {
  settle_position(work, own_position(), report);
}

// For a few pairs, launches are the whole cost.
__global__ void __launch_bounds__(kMaxPairsInOneBlock)
    prepare_in_one_block(const __grid_constant__ Workspace work, RowFault* report) {
  for (size_t i = threadIdx.x; i < work.plan.zeroed_bytes / sizeof(uint4); i += blockDim.x) {
    work.at<uint4>(0)[i] = {};
  }
  __syncthreads();
  check_position(work, threadIdx.x);
  __syncthreads();
  settle_position(work, threadIdx.x, report);
}

__global__ void __launch_bounds__(kThreads) order_pairs(const __grid_constant__ Workspace work) {
  const uint32_t position = own_position();
  Header& header = *work.header();
  if (position >= work.plan.pairs || header.first_bad != 0) return;
  if (header.fault.kind != RowFault::kNone) return;
  // Taken from the buckets, since another stream could change a count while it is being read.
  if (position == 0) header.count = work.buckets()[work.plan.buckets];
  const Pair pair = work.checked()[position];
  if (pair.target == kSkipped) return;
  const Place place = work.places()[position];
  work.ordered()[work.buckets()[place.bucket] + place.within] = pair;
}

Status check_and_settle(const Workspace& work, RowFault* report, Stream stream) {
  // Counts are checked even where there is room for no pair.
  const int64_t threads = std::max<int64_t>(work.plan.pairs, 1);
  if (threads <= kMaxPairsInOneBlock) {
    prepare_in_one_block<<<1, static_cast<unsigned>(round_up(threads, kWarpSize)), 0, stream>>>(
        work, report);
    return launched();
  }
  Status status = {cudaMemsetAsync(work.scratch, 0, work.plan.zeroed_bytes, stream)};
  if (!status.ok()) return status;
  check_pairs<<<blocks_for(threads, kThreads), kThreads, 0, stream>>>(work);
  if (status = launched(); !status.ok()) return status;
  settle_pairs<<<blocks_for(threads, kThreads), kThreads, 0, stream>>>(work, report);
  return launched();
}

}  // namespace

Status copy_rows(const RowCopy& copy, Stream stream) {
  const PairPasses plan(copy);
  const Workspace work(copy, plan);
  Status status = check_and_settle(work, copy.fault, stream);
  if (!status.ok()) return status;

  const Pair* pairs = work.checked();
  if (plan.buckets > 0) {
    status = exclusive_scan(work.buckets(), plan.buckets, nullptr, stream);
    if (!status.ok()) return status;
    order_pairs<<<blocks_for(plan.pairs, kThreads), kThreads, 0, stream>>>(work);
    if (status = launched(); !status.ok()) return status;
    pairs = work.ordered();
  }
  constexpr int kWordsPerPair = sizeof(Pair) / sizeof(int64_t);
  const TrustedPairs trusted = {&pairs->target, &pairs->source, kWordsPerPair, plan.pairs,
                                &work.header()->count};
  return move_rows(copy.stack, trusted, stream);
}

}  // namespace tchk::kernels
