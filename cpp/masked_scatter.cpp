#include "cpp/masked_scatter.h"

#include "cpp/checks.h"
#include "cpp/compact.h"
#include "cpp/elements.h"
#include "cpp/select.h"
#include "cpp/views.h"

namespace tchk {
namespace {

// `total` may be null.
void launch_scatter(Launch& launch, const kernels::Scatter& scatter, const Tensor& mask,
                    at::IntArrayRef shape, const HostCount* total) {
  const kernels::Layout<1>& target = scatter.target_layout;
  // Logical order would jump about in a transposed target, which matters once it is not small.
  const bool is_transposed = target.numel() > kernels::kMaxSingleLaunchElements &&
                             target.ordered_by(0)[0].strides != target[0].strides;
  using Form = Compactor::Form;
  const Compactor compactor(launch, mask, shape,
                            is_transposed ? Form::kTilesWithEveryBit : Form::kMayBeSingleLaunch,
                            total ? total->device_address() : nullptr);
  const kernels::Compaction& compaction = compactor.compaction();
  // Address order visits every element, which a few jumps are not worth.
  constexpr int64_t kSparsity = 16;
  if (is_transposed && (!total || total->await() * kSparsity >= target.numel())) {
    void* word_ranks = launch.scratch(kernels::TilePlan(compaction.flags).word_rank_bytes());
    runtime::check(
        kernels::emit_scatter_by_address(compaction, scatter, word_ranks, launch.stream()));
  } else {
    runtime::check(kernels::emit_scatter(compaction, scatter, launch.stream()));
  }
}

[[noreturn]] void source_too_short(int64_t selected, const Tensor& source) {
  invalid("`source` must have an element for each of the ", selected,
          " that `mask` selects, but has ", source.numel());
}

}  // namespace

bool try_masked_scatter_(const Tensor& t, const Tensor& mask, const Tensor& source,
                         SourceRule rule) {
  const at::ScalarType dtype = t.scalar_type();
  const kernels::Layout<1> layout = layout_of(t);
  const bool exact = rule == SourceRule::kDeclineUnlessExact;
  // aten's masked_scatter_ takes fewer dtypes than its indexing does.
  const bool takes_dtype =
      exact ? is_plain(dtype) : is_standard(dtype) && dtype != at::kComplexHalf;
  if (mask.scalar_type() != at::kBool || source.scalar_type() != dtype || !takes_dtype ||
      !share_gpu({&t, &source}) || !can_update(t, mask) || may_overlap(t, source) ||
      layout.rank() > kernels::kMaxWholeRank) {
    return false;
  }
  const bool may_be_short = source.numel() < t.numel();
  const bool waits = exact || (may_be_short && rule == SourceRule::kThrowIfShort);
  if (waits) runtime::announce_wait();
  if (!waits && is_quicker_in_aten(t.numel(), t.device())) return false;

  Launch launch(t.device());
  std::optional<HostCount> total;
  if (waits) total.emplace(launch);
  Tensor source_copy;
  const kernels::Scatter scatter = {launch.write(t),
                                    layout,
                                    sequence_of(launch, source, source.sizes(), source_copy),
                                    /*assert_long_enough=*/may_be_short && !waits,
                                    /*needs_exact_length=*/exact,
                                    /*writes_only_selected=*/exact};
  launch_scatter(launch, scatter, mask, t.sizes(), waits ? &*total : nullptr);
  const int64_t selected = waits ? total->await() : 0;
  launch.forget_host_memory();
  if (exact) return selected == source.numel();
  if (selected > source.numel()) source_too_short(selected, source);
  return true;
}

void masked_scatter_(const Tensor& t, const Tensor& mask, const Tensor& source) {
  const OpScope op("masked_scatter_", {&t, &mask, &source});
  require_strided(t, "t");
  require_writable(t, "t");
  require_mask(mask, "mask");
  require_strided(source, "source");
  require_same_dtype(source, "source", t, "t");
  require_same_device(mask, "mask", t, "t");
  require_same_device(source, "source", t, "t");
  require_expands_to(mask, "mask", t, "t");
  if (tally(can_skip_dispatcher({&t, &mask, &source}) &&
            try_masked_scatter_(t, mask, source, SourceRule::kThrowIfShort))) {
    return bump_version(t);
  }
  // aten would write part of the target first, or assert on the device.
  if (source.numel() < t.numel()) {
    expect_aten_to_wait(t);
    const auto selected = mask.count_nonzero().item<int64_t>() * (t.numel() / mask.numel());
    if (selected > source.numel()) source_too_short(selected, source);
  }
  t.masked_scatter_(mask, source);
}

}  // namespace tchk
