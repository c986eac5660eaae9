// Chooses the select kernel and its shape. The first that suits the operands runs:
//   the mask picks whole rows                     the row kernels of cuda/index/
//   only a host operand is consecutive            host_runs.cuh
//   a fill under a mask that repeats over planes  planes.cuh
//   the target has long consecutive rows          chunks.cuh
//   anything else                                 elements.cuh
#include "cuda/select/select.h"

#include "cuda/select/chunks.cuh"
#include "cuda/select/elements.cuh"
#include "cuda/select/host_runs.cuh"
#include "cuda/select/plan.h"
#include "cuda/select/planes.cuh"

namespace tchk::kernels {
namespace {

template <class T>
constexpr int kLongRowChunks = tuning::long_row_chunks(sizeof(T));

template <class T>
SelectOperands advanced(SelectOperands operands, const SelectLayout::Offsets& by) {
  const auto advance = [](SelectInput& input, int64_t elements) {
    if (input.data) input.data = static_cast<const T*>(input.data) + elements;
  };
  operands.target = static_cast<T*>(operands.target) + by[Select::kTarget];
  if (operands.mask) operands.mask += by[Select::kMask];
  advance(operands.selected, by[Select::kSelected]);
  advance(operands.otherwise, by[Select::kOtherwise]);
  return operands;
}

template <class T>
Status launch_planes(const SelectOperands& operands, const SelectLayout& piece, int dim,
                     Stream stream) {
  using namespace chunked;
  const ChunkParams params(operands, piece.with_size(dim, 1), sizeof(T), {1, kSectorChunks});
  const unsigned plane_blocks = blocks_for(params.tiling.threads(), kThreads);
  const Planes planes = {static_cast<int>(piece[dim].size),
                         static_cast<uint32_t>(piece[dim].strides[Select::kTarget]),
                         Divider<uint32_t>(plane_blocks)};
  const unsigned blocks = plane_blocks * blocks_for(planes.count, kPlanesPerThread);
  fill_planes<T><<<blocks, kThreads, 0, stream>>>(params, planes);
  return launched();
}

template <class T>
Status launch_chunks(const Select& op, const SelectOperands& operands, const SelectLayout& piece,
                     Stream stream) {
  using namespace chunked;
  const Gpu gpu = current_gpu();
  const bool on_device = op.host_side == HostSide::kNeither;
  const int across = on_device ? transposed_dim(piece) : 0;
  const bool blends = op.in_place && !op.writes_only_selected;
  if (blends && on_device && across == 0 && operands.selected.data == nullptr) {
    if (const int dim = repeated_dim(piece, sizeof(T))) {
      return launch_planes<T>(operands, piece, dim, stream);
    }
  }

  // The granule is a host line if the target is on the host, and otherwise a sector.
  TileShape shape = {kBatch, op.host_side == HostSide::kTarget ? kHostLineChunks : kSectorChunks};
  if (across > 0) shape = {kBatch, tuning::kColumnLanes, /*down_columns=*/true};
  auto kernel = blends        ? select_chunks_in_place<T, kBatch>
                : op.in_place ? store_selected_chunks<T>
                              : select_chunks<T>;
  constexpr int64_t kWarpElements = kLongRowChunks<T> * kWarpSize * kChunkBytes / sizeof(T);
  if (blends && across == 0 && piece[0].size >= kWarpElements &&
      piece.numel() >= tuning::fewest_long_row_threads(gpu) / kWarpSize * kWarpElements) {
    shape.chunks_per_thread = kLongRowChunks<T>;
    kernel = select_chunks_in_place<T, kLongRowChunks<T>>;
  }

  const ChunkParams params(operands, across > 1 ? piece.with_second(across) : piece, sizeof(T),
                           shape);
  const int ballast = op.host_side == HostSide::kTarget ? tuning::host_ballast_bytes(gpu) : 0;
  kernel<<<blocks_for(params.tiling.threads(), kThreads), kThreads, ballast, stream>>>(params);
  return launched();
}

template <class T>
Status launch_host_runs(const Select& op, const SelectOperands& operands, const SelectLayout& piece,
                        Stream stream) {
  using namespace host_runs;
  const Params params(operands, piece, sizeof(T), leader_of(op));
  const auto kernel = op.host_side == HostSide::kTarget ? write_host<T> : read_host<T>;
  kernel<<<blocks_for(params.threads(), kThreads), kThreads, 0, stream>>>(params);
  return launched();
}

template <class T>
Status launch_elements(const Select& op, const SelectOperands& operands, const SelectLayout& piece,
                       Stream stream) {
  using namespace elementwise;
  const Params params(operands, piece);
  if (!op.in_place) {
    select_elements<T><<<params.blocks(), kThreads, 0, stream>>>(params);
    return launched();
  }
  const Blending<T> blending = {static_cast<const T*>(operands.target),
                                most_selected_to_blend(op, operands, piece)};
  select_elements_in_place<<<params.blocks(), kThreads, 0, stream>>>(params, blending);
  return launched();
}

template <class T>
bool suits_chunks(const Select& op, const SelectOperands& operands, const SelectLayout& piece) {
  ShortestRow shortest =
      sizeof(T) >= 8 ? tuning::kShortestWideSelectRow : tuning::kShortestSelectRow;
  const bool on_device = op.host_side == HostSide::kNeither;
  if (sizeof(T) == 4 && on_device) shortest = tuning::kShortestWordSelectRow;
  if (sizeof(T) < 8 && on_device && transposed_dim(piece) == 1) {
    shortest = tuning::kShortestTransposedRow;
  }
  return RowTiling<Select::kOperands>::suits(piece, operands.target, sizeof(T), shortest);
}

template <class T>
Status select_piece(const Select& op, const SelectOperands& operands, const SelectLayout& piece,
                    Stream stream) {
  if (follows_host_runs(op, operands, piece)) {
    return launch_host_runs<T>(op, operands, piece, stream);
  }
  const bool is_bound_by_latency =
      is_capturing(stream) && piece.numel() <= tuning::most_latency_bound_elements(current_gpu());
  if (!is_bound_by_latency && suits_chunks<T>(op, operands, piece)) {
    return launch_chunks<T>(op, operands, piece, stream);
  }
  return launch_elements<T>(op, operands, piece, stream);
}

}  // namespace

Status select(const Select& op, Stream stream) {
  if (op.layout.numel() == 0) return {};
  const SelectLayout layout = op.layout.ordered_by(leader_of(op));
  if (const auto update = as_row_update(op, layout)) {
    return move_masked_rows(update->tensors, update->rows, stream);
  }
  return with_bits(op.width, [&](auto bits) {
    using T = decltype(bits);
    return for_each_piece(
        layout, kPieceLimits, [&](const SelectLayout& piece, const auto& offsets) {
          return select_piece<T>(op, advanced<T>(op.operands, offsets), piece, stream);
        });
  });
}

}  // namespace tchk::kernels
