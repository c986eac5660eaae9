// A masked copy with an operand that the kernel cannot reach. A dense mask takes whole parts of it
// through pinned staging. A sparse one becomes a list of rows, and only those are staged.
#include <numeric>

#include "cpp/core/elements.h"
#include "cpp/core/host_operands.h"
#include "cpp/core/parallel.h"
#include "cpp/core/reach.h"
#include "cpp/core/views.h"
#include "cpp/ops/compact/nonzero.h"
#include "cpp/ops/transfer/masked_copy.h"
#include "cpp/ops/transfer/row_batches.h"
#include "cuda/core/indexer.h"
#include "cuda/transfer/tuning.h"

namespace tchk {
namespace {

// `t` itself if the kernel should take it where it lies, and otherwise a pinned copy.
Tensor staged(const Tensor& t, c10::Device device) {
  const Tensor distinct = unexpanded(t);
  return is_worth_reaching(distinct, device) ? t : pinned_empty_like(distinct).copy_(distinct);
}

void stage_whole_parts(const MaskedCopy& copy, c10::Device device) {
  const auto stage = [&](const MaskedCopy& part) {
    const Tensor dst = stored_bits(part.dst), target = staged(dst, device);
    Launch launch(device);
    launch_masked_copy(launch, {target, staged(part.mask, device),
                                staged(bits_to_store(part.dst, part.src), device)});
    launch.wait();
    if (!target.is_same(dst)) dst.copy_(target);
  };
  const auto fits = [&](const Tensor& t) {
    return is_worth_reaching(t, device) || fits_staging(t);
  };
  const bool fits_whole =
      have_same_signs(copy.dst, copy.src) && fits(copy.dst) && fits(copy.mask) && fits(copy.src);
  fits_whole ? stage(copy) : for_each_part(copy, stage);
}

// The bytes that the CPU copies in `stage_whole_parts`, the mask's aside.
int64_t whole_part_bytes(const MaskedCopy& copy, c10::Device device) {
  const auto bytes = [&](const Tensor& t) { return is_worth_reaching(t, device) ? 0 : t.nbytes(); };
  return 2 * bytes(copy.dst) + bytes(unexpanded(copy.src));
}

// Stored bits as rows, and the numbers of those that are selected.
struct SelectedRows {
  // The first `row_ndim` dimensions of `t` make up a row. `positions` count along the others.
  SelectedRows(const Tensor& t, int64_t row_ndim, const Tensor& positions) : numbers(positions) {
    const kernels::Layout<1> starts = layout_of(t.sizes(), {&t}, /*skipped_dims=*/row_ndim);
    int64_t pitch = 0;
    for (int d = 0; d < starts.ndim(); ++d) pitch = std::gcd(pitch, starts[d].strides[0]);
    at::DimVector sizes(t.sizes().slice(0, row_ndim)), strides(t.strides().slice(0, row_ndim));
    sizes.insert(sizes.begin(), pitch == 0 ? starts.numel() : starts.reach(0) / pitch + 1);
    strides.insert(strides.begin(), pitch);
    rows = t.as_strided(sizes, strides);
    if (starts.ndim() > 1) numbers = offsets_over(pitch, starts, positions);
  }

  HostRows list() const { return {numbers.const_data_ptr<int64_t>()}; }

  static Tensor offsets_over(int64_t pitch, const kernels::Layout<1>& starts,
                             const Tensor& positions) {
    kernels::Layout<1> in_rows;
    for (int d = 0; d < starts.ndim(); ++d) {
      in_rows.push(starts[d].size, {starts[d].strides[0] / pitch});
    }
    const kernels::WholeIndexer<1> indexer(in_rows);
    const int64_t count = positions.size(0);
    const Tensor offsets = pinned_empty({count}, at::kLong);
    const int64_t* from = positions.const_data_ptr<int64_t>();
    int64_t* to = offsets.mutable_data_ptr<int64_t>();
    run_tasks(tasks_for(4 * positions.nbytes()), [&](Task task) {
      for (int64_t i = task.begin(count), end = task.end(count); i < end; ++i) {
        uint64_t offset[1];
        indexer.locate(from[i], offset);
        to[i] = static_cast<int64_t>(offset[0]);
      }
    });
    return offsets;
  }

  Tensor rows;
  Tensor numbers;
};

// The operands have one shape, and the mask repeats along just the first `row_ndim` dimensions.
// Does nothing, and returns false, if it selects too many rows.
bool stage_rows_if_few(const MaskedCopy& slab, int64_t row_ndim, c10::Device device) {
  constexpr int64_t kMaxListedRows = 1 << 20;
  const Tensor flags = unexpanded(slab.mask);
  const Tensor& host = is_worth_reaching(slab.dst, device) ? slab.src : slab.dst;
  const int64_t row_length = slab.dst.numel() / flags.numel();
  const Tensor row =
      host.as_strided(host.sizes().slice(0, row_ndim), host.strides().slice(0, row_ndim));
  const int64_t runs = row_length / layout_of(row).ordered_by(0).run_length(0);
  const int64_t row_cost = row_length * width_of(host) + runs * tuning::kRunOverheadBytes;
  const int64_t most = std::min(whole_part_bytes(slab, device) / row_cost, kMaxListedRows);

  const Tensor positions = few_true_positions_on_host(staged(flags, device), most, device);
  if (!positions.defined()) return false;
  const SelectedRows targets(slab.dst, row_ndim, positions), sources(slab.src, row_ndim, positions);
  copy_host_pairs(targets.rows, sources.rows, {targets.list(), sources.list(), positions.size(0)});
  return true;
}

// Every count of the mask is a wait, so long slabs are tried first. One that fails may be dense in
// one place only, or just have more rows than a list holds.
void stage_slabs(const MaskedCopy& copy, int64_t row_ndim, int64_t max_flags, c10::Device device) {
  const auto stage = [&](const std::vector<Tensor>& tensors) {
    const MaskedCopy slab = {tensors[1], tensors[0], tensors[2]};
    if (stage_rows_if_few(slab, row_ndim, device)) return;
    if (fits_staging(slab.mask)) return stage_whole_parts(slab, device);
    stage_slabs(slab, row_ndim, kOperandStagingBytes, device);
  };
  for_each_slab({copy.mask, copy.dst, copy.src}, row_ndim, max_flags, stage);
}

}  // namespace

void stage_masked_copy(const MaskedCopy& copy, c10::Device device) {
  wait_if_pinned({&copy.dst, &copy.mask, &copy.src}, device);
  if (whole_part_bytes(copy, device) < tuning::kMinBytesToCount ||
      !have_same_signs(copy.dst, copy.src) || copy.dst.dim() > kernels::kMaxWholeDims) {
    return stage_whole_parts(copy, device);
  }

  // The dimensions that the mask repeats along come first, and then its own in address order.
  const Tensor mask = copy.mask.expand(copy.dst.sizes());
  at::DimVector order(mask.dim());
  std::iota(order.begin(), order.end(), 0);
  const auto own = std::stable_partition(order.begin(), order.end(),
                                         [&](int64_t d) { return mask.stride(d) == 0; });
  std::stable_sort(own, order.end(),
                   [&](auto a, auto b) { return mask.stride(a) > mask.stride(b); });
  const int64_t row_ndim = own - order.begin();
  const auto arranged = [&](const Tensor& t) {
    return stored_bits(t).expand(mask.sizes()).permute(order);
  };
  // Counting takes a bit for each flag, and a mask that is staged a byte.
  const int64_t max_flags = kOperandStagingBytes * (is_worth_reaching(copy.mask, device) ? 7 : 1);
  stage_slabs({arranged(copy.dst), mask.permute(order), arranged(copy.src)}, row_ndim, max_flags,
              device);
}

}  // namespace tchk
