#include "cpp/ops/map/copy.h"

#include <ATen/ops/copy_compositeexplicitautograd_dispatch.h>

#include "cpp/core/elements.h"
#include "cpp/core/reach.h"
#include "cpp/core/views.h"
#include "cpp/ops/map/engine.h"
#include "cpp/runtime/host_memory.h"
#include "cpp/runtime/stream.h"

namespace tchk {

Outcome<Tensor> try_copy_(const Tensor& t, const Tensor& source, bool /*non_blocking*/) {
  const auto to = kernel_dtype(t.scalar_type()), from = kernel_dtype(source.scalar_type());
  const bool keeps_dtype = t.scalar_type() == source.scalar_type();
  if (keeps_dtype ? !is_bool_or_numeric(t.scalar_type()) : !(to && from)) return Decline::kDtype;
  if (t.sizes().size() > kMaxMapDims) return Decline::kShape;
  TCHK_TRY(covers_update(t, {&source}));
  // A copy onto itself is one in which aten may write nothing.
  if (t.numel() > 0 && t.const_data_ptr() == source.const_data_ptr()) return Decline::kOverlap;
  // aten stores every true byte as 1, unless it can copy the whole as one block.
  const bool converts =
      !keeps_dtype || (t.scalar_type() == at::kBool && !are_dense_alike(t, source));

  Launch launch(t.device());
  if (converts) TCHK_TRY(covers_rounding_to(t.scalar_type()));
  // First, because a write can move a storage that `source` shares.
  void* target = launch.write(t);
  const void* values = launch.read(source);
  const auto layout = layout_of(t.sizes(), {&t, &source});
  runtime::check(converts ? kernels::cast(target, *to, values, *from, layout, launch.stream())
                          : kernels::copy(target, values, layout, width_of(t), launch.stream()));
  return t;
}

Tensor& copy_by_aten(Tensor& t, const Tensor& source, bool non_blocking) {
  at::compositeexplicitautograd::copy_(t, source, non_blocking);
  if (non_blocking && t.has_storage() && source.has_storage()) {
    if (t.is_cpu()) runtime::note_stock_copy(t, source.device());
    if (source.is_cpu()) runtime::note_stock_copy(source, t.device());
  }
  return t;
}

Outcome<Tensor> try_cast(const Tensor& t, std::optional<at::ScalarType> dtype,
                         std::optional<at::Layout>, std::optional<at::Device>, std::optional<bool>,
                         bool, std::optional<at::MemoryFormat>) {
  TCHK_TRY(share_gpu({&t}));
  const Launch launch(t.device());
  return try_copy_(launch.empty(t.sizes(), t.strides(), *dtype), t, /*non_blocking=*/false);
}

bool only_casts(const Tensor& t, std::optional<at::ScalarType> dtype,
                std::optional<at::Layout> layout, std::optional<at::Device> device,
                std::optional<bool> pins, bool /*non_blocking*/,
                std::optional<at::MemoryFormat> format) {
  constexpr auto kPreserve = at::MemoryFormat::Preserve;
  return t.is_cuda() && dtype && kernel_dtype(*dtype) && kernel_dtype(t.scalar_type()) &&
         layout.value_or(at::kStrided) == at::kStrided &&
         device.value_or(t.device()) == t.device() && !pins.value_or(false) &&
         format.value_or(kPreserve) == kPreserve && t.is_non_overlapping_and_dense();
}

}  // namespace tchk
