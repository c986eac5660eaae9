#include "cpp/ops/compact/masked_scatter.h"

#include "cpp/core/elements.h"
#include "cpp/core/reach.h"
#include "cpp/core/views.h"
#include "cpp/ops/compact/engine.h"
#include "cpp/ops/select/engine.h"
#include "cpp/runtime/error.h"
#include "cpp/runtime/stream.h"
#include "cpp/runtime/waits.h"
#include "cuda/compact/tuning.h"

namespace tchk {
namespace {

// `total` may be null.
void launch_masked_scatter(Launch& launch, const kernels::MaskedScatter& scatter,
                           const Tensor& mask, at::IntArrayRef shape, const HostCount* total) {
  const kernels::Layout<1>& target = scatter.target_layout;
  // Logical order would jump about in a transposed target, which matters once it is not small.
  const bool is_transposed = target.numel() > kernels::kMaxSingleLaunchElements &&
                             target.ordered_by(0)[0].strides != target[0].strides;
  using Form = Compactor::Form;
  const Compactor compactor(launch, mask, shape,
                            is_transposed ? Form::kTilesWithEveryBit : Form::kMayBeSingleLaunch,
                            total ? total->device_address() : nullptr);
  const kernels::Compaction& compaction = compactor.compaction();
  if (is_transposed &&
      (!total || total->await() * tuning::kScatterByAddressSparsity >= target.numel())) {
    void* word_ranks = launch.scratch(compaction.plan.word_rank_bytes());
    runtime::check(
        kernels::emit_masked_scatter_by_address(compaction, scatter, word_ranks, launch.stream()));
  } else {
    runtime::check(kernels::emit_masked_scatter(compaction, scatter, launch.stream()));
  }
}

Outcome<> covers_masked_scatter(const Tensor& t, const Tensor& mask, const Tensor& source,
                                bool is_indexing) {
  TCHK_TRY(share_gpu({&t, &source}));
  const at::ScalarType dtype = t.scalar_type();
  // aten's masked_scatter_ takes fewer dtypes than its indexing does.
  const bool aten_lacks_dtype = !is_indexing && is_rare(dtype);
  if (mask.scalar_type() != at::kBool || source.scalar_type() != dtype ||
      !is_bool_or_numeric(dtype) || aten_lacks_dtype) {
    return Decline::kDtype;
  }
  TCHK_TRY(covers_update(t, {&mask}));
  return ok_if(!may_overlap(t, source), Decline::kOverlap);
}

}  // namespace

Outcome<Tensor> try_masked_scatter_(const Tensor& t, const Tensor& mask, const Tensor& source) {
  return try_masked_scatter_(t, mask, source, SourceRule::kAssertIfShort);
}

Outcome<Tensor> try_masked_scatter_(const Tensor& t, const Tensor& mask, const Tensor& source,
                                    SourceRule rule) {
  const bool exact = rule == SourceRule::kDeclineUnlessExact;
  TCHK_TRY(covers_masked_scatter(t, mask, source, /*is_indexing=*/exact));
  const kernels::Layout<1> layout = layout_of(t);
  if (layout.ndim() > kernels::kMaxWholeDims) return Decline::kLayout;
  const bool may_be_short = source.numel() < t.numel();
  const bool waits = exact || (may_be_short && rule == SourceRule::kThrowIfShort);
  if (waits) runtime::announce_wait();

  Launch launch(t.device());
  std::optional<HostCount> total;
  if (waits) total.emplace(launch);
  Tensor source_copy;
  const kernels::MaskedScatter scatter = {launch.write(t),
                                          layout,
                                          sequence_of(launch, source, source.sizes(), source_copy),
                                          /*assert_long_enough=*/may_be_short && !waits,
                                          /*needs_exact_length=*/exact,
                                          /*writes_only_selected=*/exact};
  launch_masked_scatter(launch, scatter, mask, t.sizes(), waits ? &*total : nullptr);
  const int64_t selected = waits ? total->await() : 0;
  launch.forget_host_memory();
  if (exact && selected != source.numel()) return Decline::kShape;
  require_long_enough(source, selected);
  return t;
}

void require_long_enough(const Tensor& source, int64_t selected) {
  if (selected > source.numel()) {
    invalid("`source` must have an element for each of the ", selected,
            " that `mask` selects, but has ", source.numel());
  }
}

}  // namespace tchk
