// Moves rows between two tensors, either of which may be in pinned host memory.
//
// A row is a set of runs that are consecutive in both tensors, down to one element each. A run is
// cut into slots of the widest access that every address allows, and threads take slots in order.
#include "cuda/device.cuh"
#include "cuda/rows.h"

namespace tchk::kernels {
namespace {

constexpr int kThreads = 1024;
constexpr int kAtOnce = 2;
// The fewest blocks that fill the link with 16-byte accesses. The other multiprocessors stay free.
constexpr int kBlocksToReadHost = 8;
constexpr int kBlocksToWriteHost = 6;
// Writes that fill the link queue up inside the GPU and slow every other kernel by half. This many
// blocks stay just short of that.
constexpr int kBlocksToWriteHostInBackground = 4;

constexpr int kTarget = RowTensors::kTarget;
constexpr int kSource = RowTensors::kSource;
constexpr int kOperands = RowTensors::kOperands;

// All offsets and strides are in bytes.
struct Move {
  char* target;
  const char* source;
  int64_t row_strides[kOperands];
  TrustedPairs pairs;
  Pattern sign_flip;
  Divider<uint64_t> slots_per_run;
  Divider<uint64_t> runs_per_row;
  WholeIndexer<kOperands> runs;
  int64_t run_bytes;
  // If not zero, a run's slots begin at the line that its host end starts in.
  uint32_t line_mask;
  bool host_is_target;
};

template <class T>
__global__ void __launch_bounds__(kThreads) move_slots(const __grid_constant__ Move move) {
  const TrustedPairs& pairs = move.pairs;
  const uint64_t slots = (pairs.count ? *pairs.count : pairs.length) * move.runs_per_row.divisor() *
                         move.slots_per_run.divisor();
  constexpr uint64_t kPerBlock = kThreads * kAtOnce;
  for (uint64_t first = blockIdx.x * kPerBlock + threadIdx.x; first < slots;
       first += gridDim.x * kPerBlock) {
    int64_t at[kAtOnce][kOperands];
    int64_t in_run[kAtOnce];
    bool wanted[kAtOnce];
#pragma unroll
    for (int k = 0; k < kAtOnce; ++k) {
      wanted[k] = first + k * kThreads < slots;
      uint64_t pair = wanted[k] ? first + k * kThreads : first;
      in_run[k] = move.slots_per_run.divide(pair) * sizeof(T);
      uint64_t run[kOperands] = {};
      if (move.runs_per_row.divisor() > 1) move.runs.locate(move.runs_per_row.divide(pair), run);
      const int64_t target_row = pairs.targets ? pairs.targets[pair * pairs.stride] : pair;
      const int64_t source_row = pairs.sources ? pairs.sources[pair * pairs.stride] : pair;
      wanted[k] &= source_row >= 0;
      at[k][kTarget] = target_row * move.row_strides[kTarget] + run[kTarget];
      at[k][kSource] = source_row * move.row_strides[kSource] + run[kSource];
    }
    T values[kAtOnce];
#pragma unroll
    for (int k = 0; k < kAtOnce; ++k) {
      const char* source = move.source + at[k][kSource];
      const char* host = move.host_is_target ? move.target + at[k][kTarget] : source;
      in_run[k] -= reinterpret_cast<uintptr_t>(host) & move.line_mask;
      wanted[k] &= in_run[k] >= 0 && in_run[k] < move.run_bytes;
      if (wanted[k]) values[k] = *reinterpret_cast<const T*>(source + in_run[k]);
    }
#pragma unroll
    for (int k = 0; k < kAtOnce; ++k) {
      if (!wanted[k]) continue;
      *reinterpret_cast<T*>(move.target + at[k][kTarget] + in_run[k]) =
          values[k] ^ from_pattern<T>(move.sign_flip);
    }
  }
}

}  // namespace

Status move_rows(const RowTensors& tensors, const TrustedPairs& pairs, Stream stream) {
  if (pairs.length == 0 || tensors.row.numel() == 0) return {};
  const bool host_is_target = tensors.host_side == HostSide::kTarget;
  const int leader = host_is_target ? kTarget : kSource;
  const Layout<kOperands> row = tensors.row.ordered_by(leader);
  const bool has_runs = row.rank() > 0 && row[0].strides[0] == 1 && row[0].strides[1] == 1;
  const int64_t width = tensors.width;
  const int64_t run_bytes = (has_runs ? row[0].size : 1) * width;

  // The bits that can be set in the address of a run, in each tensor.
  uint64_t address_bits[kOperands] = {
      reinterpret_cast<uintptr_t>(tensors.target) | tensors.row_strides[kTarget] * width,
      reinterpret_cast<uintptr_t>(tensors.source) | tensors.row_strides[kSource] * width};
  Layout<kOperands> runs;
  for (int d = has_runs ? 1 : 0; d < row.rank(); ++d) {
    runs.push(row[d].size, {row[d].strides[0] * width, row[d].strides[1] * width});
    for (int i = 0; i < kOperands; ++i) address_bits[i] |= row[d].strides[i] * width;
  }
  const int access = widest_access(address_bits[kTarget] | address_bits[kSource] | run_bytes);

  const bool on_link = tensors.host_side != HostSide::kNeither;
  const bool realigns = on_link && run_bytes >= 2 * kLineBytes &&
                        (address_bits[leader] | run_bytes) % kLineBytes != 0;
  const int64_t slots_per_run =
      (realigns ? round_up(run_bytes + kLineBytes - access, kLineBytes) : run_bytes) / access;
  const Move move = {static_cast<char*>(tensors.target),
                     static_cast<const char*>(tensors.source),
                     {tensors.row_strides[kTarget] * width, tensors.row_strides[kSource] * width},
                     pairs,
                     tensors.sign_flip,
                     Divider<uint64_t>(slots_per_run),
                     Divider<uint64_t>(runs.numel()),
                     WholeIndexer<kOperands>(runs),
                     run_bytes,
                     realigns ? kLineBytes - 1u : 0u,
                     host_is_target};

  int64_t most_blocks = int64_t{1} << 20;
  if (on_link) {
    const int writers = tensors.in_background ? kBlocksToWriteHostInBackground : kBlocksToWriteHost;
    most_blocks =
        (host_is_target ? writers : kBlocksToReadHost) * std::min(kChunkBytes / access, 4);
  }
  const auto blocks = static_cast<unsigned>(std::min(
      most_blocks, ceil_div(pairs.length * runs.numel() * slots_per_run, kThreads * kAtOnce)));
  return with_bits(access, [&](auto bits) {
    move_slots<decltype(bits)><<<blocks, kThreads, 0, stream>>>(move);
    return launched();
  });
}

}  // namespace tchk::kernels
