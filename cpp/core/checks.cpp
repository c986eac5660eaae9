#include "cpp/core/checks.h"

#include <ATen/ExpandUtils.h>
#include <c10/core/InferenceMode.h>

#include "cpp/core/dispatcher.h"
#include "cpp/core/elements.h"
#include "cpp/core/output.h"
#include "cpp/core/views.h"

namespace tchk {

std::string element_name(const char* list, size_t position) {
  return list + ("[" + std::to_string(position) + "]");
}

void require_strided(const Tensor& t, const char* name) {
  if (!t.defined()) invalid("`", name, "` must be a tensor, but is undefined");
  if (t.is_nested()) invalid("`", name, "` must be a dense tensor, but is nested");
  if (t.layout() != at::kStrided) {
    invalid("`", name, "` must be a dense tensor, but its layout is ", t.layout(),
            " (not strided)");
  }
  if (t.has_storage() && !t._is_zerotensor() && storage_needed_by(t) > t.storage().nbytes()) {
    invalid("`", name, "` must lie within its storage of ", t.storage().nbytes(),
            " bytes, but needs ", storage_needed_by(t));
  }
  // As after `set_` from a symbolic zero tensor.
  if (t.has_storage() && !t._is_zerotensor() && !t.is_meta() && t.numel() > 0 &&
      !t.storage().data()) {
    invalid("`", name, "` must have its elements in memory, but its storage has no memory");
  }
}

void require_data(const Tensor& t, const char* name) {
  require_strided(t, name);
  if (!is_bool_or_numeric(t.scalar_type())) {
    invalid("`", name, "` must have a numeric or bool dtype, but has ", t.scalar_type());
  }
  if (!t.is_cpu() && !t.is_cuda()) {
    invalid("`", name, "` must be on the CPU or a CUDA device, but is on ", t.device());
  }
  if (t._is_zerotensor()) invalid("`", name, "` must have storage, but is a symbolic zero tensor");
}

void require_mask(const Tensor& mask, const char* name) {
  require_strided(mask, name);
  if (mask.scalar_type() != at::kBool) {
    invalid("`", name, "` must have dtype Bool, but has ", mask.scalar_type());
  }
}

void require_writable(const Tensor& t, const char* name) {
  if (t.is_inference() && !c10::InferenceMode::is_enabled()) {
    invalid("`", name, "` is an inference tensor, which can only be changed in inference mode");
  }
}

void require_same_dtype(const Tensor& t, const char* name, const Tensor& like,
                        const char* like_name) {
  if (t.scalar_type() != like.scalar_type()) {
    invalid("`", name, "` must have the dtype of `", like_name, "`, ", like.scalar_type(),
            ", but has ", t.scalar_type());
  }
}

void require_same_device(const Tensor& t, const char* name, const Tensor& like,
                         const char* like_name) {
  if (t.device() != like.device()) {
    invalid("`", name, "` must be on the device of `", like_name, "`, ", like.device(),
            ", but is on ", t.device());
  }
}

void require_same_shape(const Tensor& t, const char* name, const Tensor& like,
                        const char* like_name) {
  if (t.sizes() != like.sizes()) {
    invalid("`", name, "` must have the shape of `", like_name, "`, ", like.sizes(), ", but has ",
            t.sizes());
  }
}

void require_no_grad(const Tensor& t, const char* name) {
  if (autograd_would_record(t)) {
    invalid("`", name, "` requires grad, but autograd cannot record this copy; detach it or use ",
            "tch::no_grad");
  }
}

void require_apart(const Tensor& target, const char* name, const Tensor& other,
                   const char* other_name) {
  if (may_overlap(target, other)) {
    invalid("`", name, "` must not overlap `", other_name, "`, but they share memory");
  }
}

void require_all_apart(TensorPtrs targets, const char* name, TensorPtrs inputs,
                       const char* inputs_name) {
  std::vector<const Tensor*> all = targets.vec();
  all.insert(all.end(), inputs.begin(), inputs.end());
  const auto name_of = [&](size_t at) {
    return at < targets.size() ? element_name(name, at)
                               : element_name(inputs_name, at - targets.size());
  };
  const std::vector<Span> spans = sorted_spans(all);
  for (auto a = spans.begin(); a != spans.end(); ++a) {
    for (auto b = a + 1; b != spans.end() && b->start < a->end; ++b) {
      const auto [first, second] = std::minmax(a->position, b->position);
      if (first >= targets.size()) continue;
      require_apart(*all[first], name_of(first).c_str(), *all[second], name_of(second).c_str());
    }
  }
}

void require_copyable(const Tensor& dst, const char* dst_name, const Tensor& src,
                      const char* src_name) {
  require_data(dst, dst_name);
  require_data(src, src_name);
  require_same_dtype(src, src_name, dst, dst_name);
  require_writable(dst, dst_name);
  require_no_grad(dst, dst_name);
  require_no_grad(src, src_name);
  if (may_overlap_itself(dst)) {
    invalid("`", dst_name, "` must not overlap itself, but has shape ", dst.sizes(),
            " and strides ", dst.strides());
  }
  require_apart(dst, dst_name, src, src_name);
}

void require_capacity(int64_t capacity, int64_t row_bytes) {
  if (capacity < 0) invalid("`capacity` must not be negative, but is ", capacity);
  constexpr int64_t kAddressSpace = int64_t{1} << 47;
  const int64_t most = kAddressSpace / std::max<int64_t>(row_bytes, 1);
  if (capacity > most) {
    invalid("`capacity` must fit in memory, so be at most ", most, ", but is ", capacity);
  }
}

at::DimVector require_broadcast(const Tensor& t, const char* name, at::IntArrayRef shape,
                                const char* shape_name) {
  auto common = broadcast_shape(t.sizes(), shape);
  if (!common) {
    invalid("`", name, "` must broadcast with ", shape_name, ", of shape ", shape,
            ", but has shape ", t.sizes());
  }
  return std::move(*common);
}

void require_expands_to(const Tensor& t, const char* name, const Tensor& target,
                        const char* target_name) {
  if (!at::is_expandable_to(t.sizes(), target.sizes())) {
    invalid("`", name, "` must broadcast to the shape of `", target_name, "`, ", target.sizes(),
            ", but has shape ", t.sizes());
  }
}

}  // namespace tchk
