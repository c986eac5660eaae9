#include "cpp/ops/compact/engine.h"

#include "cpp/core/elements.h"
#include "cpp/core/host_operands.h"
#include "cpp/core/views.h"
#include "cpp/runtime/stream.h"
#include "cuda/compact/tuning.h"

namespace tchk {

kernels::Sequence sequence_of(Launch& launch, const Tensor& t, at::IntArrayRef shape,
                              Tensor& copy) {
  const kernels::Layout<1> layout = layout_of(shape, {&t});
  if (layout.ndim() <= kernels::kMaxWholeDims) return {launch.read(t), layout, width_of(t)};
  copy = t.detach().expand(shape).contiguous();
  return {launch.read(copy), layout_of(copy), width_of(t)};
}

HostCount::HostCount(Launch& launch)
    : stream_(launch.stream()), word_(pinned_empty({}, at::kLong)) {
  *word_.mutable_data_ptr<int64_t>() = -1;
  mapped_ = launch.write_as<int64_t>(word_);
}

int64_t HostCount::await() const {
  Call::mark(Mark::kWaits);
  return runtime::await_word(word_.const_data_ptr<int64_t>(), stream_);
}

Compactor::Form Compactor::form_for(int64_t rows, int64_t row_bytes, Form small_form) {
  const bool small = rows <= tuning::kMaxSingleLaunchOutputBytes / std::max<int64_t>(row_bytes, 1);
  return small ? small_form : Form::kTiles;
}

Compactor::Compactor(Launch& launch, const Tensor& flags, at::IntArrayRef shape, Form form,
                     int64_t* total)
    : compaction_(sequence_of(launch, flags, shape, flags_copy_),
                  significant_bits(flags.scalar_type()), total) {
  compaction_.keeps_every_bit = form == Form::kTilesWithEveryBit;
  const kernels::TilePlan& plan = compaction_.plan;
  if (form == Form::kMayBeSingleLaunch && plan.fits_one_block()) return;
  const auto bytes = static_cast<int64_t>(plan.rank_bytes() + plan.bit_bytes());
  if (form == Form::kTilesInHostMemory) {
    compaction_.scratch = launch.write(host_scratch_ = pinned_empty({bytes}, at::kByte));
  } else if (form != Form::kCountedAhead || !plan.fits_one_block()) {
    compaction_.scratch = launch.scratch(bytes);
  }
  runtime::check(kernels::count(compaction_, launch.stream()));
  // The total is reported once: its reader may free the place as soon as that arrives.
  compaction_.total = nullptr;
}

Tensor count_on_device(Launch& launch, const Tensor& flags) {
  Tensor copy, total = launch.empty({}, at::kLong);
  kernels::Sequence sequence = sequence_of(launch, flags, flags.sizes(), copy);
  // A count does not depend on the order, so take the one that memory favours.
  if (flags.numel() > 0) sequence.layout = sequence.layout.ordered_by(0);
  runtime::check(kernels::count_only(sequence, significant_bits(flags.scalar_type()),
                                     launch.write_as<int64_t>(total), launch.stream()));
  return total;
}

}  // namespace tchk
