// Chooses the select kernel and its shape. The first that suits the operands runs:
//   the mask of an update picks whole rows        the row kernels of cuda/index/
//   a new result, dense or in an odd layout       the map engine's `choose`
//   only a host operand is consecutive            host_runs.cuh
//   a fill under a mask that repeats over planes  planes.cuh
//   the target has long consecutive runs          vectors.cuh
//   anything else                                 elements.cuh
#include "cuda/select/select.h"

#include "cuda/select/elements.cuh"
#include "cuda/select/host_runs.cuh"
#include "cuda/select/plan.h"
#include "cuda/select/planes.cuh"
#include "cuda/select/tuning.h"
#include "cuda/select/vectors.cuh"

namespace tchk::kernels {
namespace {

template <class T>
constexpr int kLongRunVectors = tuning::long_run_vectors(sizeof(T));

template <class T>
SelectOperands advanced(SelectOperands operands, const SelectLayout::Offsets& by) {
  const auto advance = [](TensorOrConstant& input, int64_t elements) {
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
  using namespace vectorized;
  const VectorParams params(operands, piece.with_size(dim, 1), sizeof(T), {1, kSectorVectors});
  const unsigned plane_blocks = blocks_for(params.tiling.threads(), kThreads);
  const Planes planes = {static_cast<int>(piece[dim].size),
                         static_cast<uint32_t>(piece[dim].strides[Select::kTarget]),
                         Divider<uint32_t>(plane_blocks)};
  const unsigned blocks = plane_blocks * blocks_for(planes.count, kPlanesPerThread);
  fill_planes<T><<<blocks, kThreads, 0, stream>>>(params, planes);
  return launched();
}

template <class T>
Status launch_vectors(const Select& op, const SelectOperands& operands, const SelectLayout& piece,
                      Stream stream) {
  using namespace vectorized;
  const Gpu gpu = current_gpu();
  const bool blends = op.in_place && !op.writes_only_selected;
  if (blends && op.host_side == HostSide::kNeither && operands.selected.data == nullptr) {
    if (const int dim = repeated_dim(piece, sizeof(T))) {
      return launch_planes<T>(operands, piece, dim, stream);
    }
  }

  // The granule is a host line if the target is on the host, and otherwise a sector.
  TileShape shape = {kBatch, op.host_side == HostSide::kTarget ? kHostLineVectors : kSectorVectors};
  auto kernel = blends        ? select_vectors_in_place<T, kBatch>
                : op.in_place ? store_selected_vectors<T>
                              : select_vectors<T>;
  constexpr int64_t kWarpElements = kLongRunVectors<T> * kWarpSize * kVectorBytes / sizeof(T);
  if (blends && piece[0].size >= kWarpElements &&
      piece.numel() >= tuning::min_long_run_threads(gpu) / kWarpSize * kWarpElements) {
    shape.vectors_per_thread = kLongRunVectors<T>;
    kernel = select_vectors_in_place<T, kLongRunVectors<T>>;
  }

  const VectorParams params(operands, piece, sizeof(T), shape);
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
  const Blending<T> blending = {static_cast<const T*>(operands.target), may_blend(op, piece)};
  select_elements<<<params.blocks(), kThreads, 0, stream>>>(params, blending);
  return launched();
}

template <class T>
Status select_piece(const Select& op, const SelectOperands& operands, const SelectLayout& piece,
                    Stream stream) {
  if (is_left_to_map(op, operands, piece)) {
    return choose(operands.target, operands.mask, operands.selected, operands.otherwise, piece,
                  sizeof(T), stream);
  }
  if (follows_host_runs(op, operands, piece)) {
    return launch_host_runs<T>(op, operands, piece, stream);
  }
  if (has_long_runs(piece, operands.target, sizeof(T))) {
    return launch_vectors<T>(op, operands, piece, stream);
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
