#include "cpp/ops/index/picks.h"

#include <ATen/TensorUtils.h>
#include <c10/util/safe_numerics.h>

#include "cpp/compat.h"
#include "cpp/core/elements.h"
#include "cpp/core/output.h"
#include "cpp/core/reach.h"
#include "cpp/core/views.h"
#include "cpp/runtime/stream.h"
#include "cuda/core/indexer.h"

namespace tchk {
namespace {

using kernels::IndexedCopy;

// `sizes` with entry `dim` replaced by all of `others`.
at::DimVector spliced(at::IntArrayRef sizes, int64_t dim, at::IntArrayRef others) {
  at::DimVector result(sizes.slice(0, dim));
  result.append(others.begin(), others.end());
  result.append(sizes.begin() + dim + 1, sizes.end());
  return result;
}

}  // namespace

std::optional<int64_t> sole_integer_index(const Indices& indices) {
  std::optional<int64_t> found;
  for (size_t dim = 0; dim < indices.size(); ++dim) {
    const std::optional<Tensor> index = indices.get(dim);
    if (!index || !index->defined()) continue;
    if (found || !holds_indices(*index)) return std::nullopt;
    found = dim;
  }
  return found;
}

Outcome<> Picks::take(const Tensor& t, int64_t dim, const Tensor& index) {
  if (!is_bool_or_numeric(t.scalar_type()) || is_rare(t.scalar_type()) || !holds_indices(index)) {
    return Decline::kDtype;
  }
  TCHK_TRY(share_gpu({&t, &index}));
  if (t.numel() == 0 || index.numel() == 0 || t.dim() == 0) return Decline::kShape;
  if (!wrap_dim(dim, t.dim())) return Decline::kArgument;
  t_ = &t;
  index_ = index;
  dim_ = dim;
  return kOk;
}

Outcome<Picks> Picks::of_slices(const Tensor& t, int64_t dim, const Tensor& index,
                                at::IntArrayRef index_shape) {
  Picks picks;
  TCHK_TRY(picks.take(t, dim, index));
  picks.shape_ = spliced(t.sizes(), picks.dim_, index_shape);
  uint64_t numel = 1;
  if (picks.shape_.size() > kernels::kMaxWholeDims ||
      c10::safe_multiplies_u64(picks.shape_, &numel) || numel > INT64_MAX) {
    return Decline::kShape;
  }
  picks.strides_ = spliced(t.strides(), picks.dim_, at::DimVector(index_shape.size()));
  picks.index_strides_.resize(picks.shape_.size());
  std::copy_n(index.strides().begin(), index.dim(), picks.index_strides_.begin() + picks.dim_);
  return picks;
}

Outcome<Picks> Picks::of_indices(const Tensor& t, const Indices& indices) {
  if (indices.size() > t.sizes().size()) return Decline::kShape;
  const int64_t dim = sole_integer_index(indices).value();
  const Tensor index = indices.get(dim).value();
  return of_slices(t, dim, index, index.sizes());
}

Outcome<Picks> Picks::of_listed_slices(const Tensor& t, int64_t dim, const Tensor& index) {
  if (index.dim() > 1) return Decline::kShape;
  return of_slices(t, dim, index, {index.numel()});
}

Outcome<Picks> Picks::of_elements(const Tensor& t, int64_t dim, const Tensor& index) {
  if (!compat::kGatherTakesInt32 && index.scalar_type() == at::kInt) return Decline::kDtype;
  Picks picks;
  TCHK_TRY(picks.take(t, dim, index));
  if (index.dim() != t.dim() || t.dim() > kernels::kMaxWholeDims) return Decline::kShape;
  for (int64_t d = 0; d < t.dim(); ++d) {
    if (d != picks.dim_ && index.size(d) > t.size(d)) return Decline::kShape;
  }
  picks.shape_ = index.sizes();
  picks.strides_ = spliced(t.strides(), picks.dim_, {0});
  picks.index_strides_ = index.strides();
  return picks;
}

// aten makes it an elementwise op on two views: of `t` with the picks' strides, and of the index
// with a dimension of length 1 for each of the others. It first copies a 32-bit index to 64 bits.
at::DimVector Picks::strides_of_indexed() const {
  const at::DimVector own_strides = index_.scalar_type() == at::kInt
                                        ? dense_strides_like(index_)
                                        : at::DimVector(index_.strides());
  const at::DimVector sizes = spliced(at::DimVector(t_->dim(), 1), dim_, index_.sizes());
  const at::DimVector strides =
      at::detail::computeStride(index_.sizes(), own_strides, sizes).value();
  const Tensor slices = view_of(t_->storage(), t_->scalar_type(), shape_, strides_, 0);
  const Tensor column = view_of(index_.storage(), index_.scalar_type(), sizes, strides, 0);
  return elementwise_strides(shape_, {&slices, &column});
}

Outcome<Tensor> Picks::try_read(kernels::IndexOp op, Tensor out, at::IntArrayRef strides) const {
  if (out.defined()) {
    TCHK_TRY(share_gpu({t_, &out}));
    if (out.scalar_type() != t_->scalar_type()) return Decline::kDtype;
    // Resizing is left to aten, with its warnings and errors.
    if (!out.sizes().equals(shape_)) return Decline::kShape;
    if (may_overlap_itself(out) || !is_plainly_apart(out, *t_) || !is_plainly_apart(out, index_)) {
      return Decline::kOverlap;
    }
  }
  Launch launch(t_->device());
  if (!out.defined()) out = launch.empty(shape_, strides, t_->scalar_type());
  IndexedCopy copy(op);
  // First, because a write can move a storage that an input shares.
  copy.target = launch.write(out);
  copy.source = launch.read(*t_);
  run(launch, copy, IndexedCopy::kSource, &out);
  return out;
}

Outcome<> Picks::covers_write() const {
  return ok_if(!may_overlap_itself(*t_) && is_plainly_apart(*t_, index_), Decline::kOverlap);
}

Outcome<Tensor> Picks::try_write(kernels::IndexOp op, const Tensor& source) const {
  // aten then sorts the indices, so that the last of those that repeat wins.
  if (at::globalContext().deterministicAlgorithms()) return Decline::kArgument;
  TCHK_TRY(share_gpu({t_, &source}));
  if (source.scalar_type() != t_->scalar_type()) return Decline::kDtype;
  TCHK_TRY(covers_write());
  if (!is_plainly_apart(*t_, source)) return Decline::kOverlap;
  Launch launch(t_->device());
  IndexedCopy copy(op);
  copy.target = launch.write(*t_);
  copy.source = launch.read(source);
  run(launch, copy, IndexedCopy::kTarget, &source);
  return *t_;
}

Outcome<Tensor> Picks::try_fill(kernels::IndexOp op, const kernels::Pattern& value) const {
  TCHK_TRY(covers_write());
  Launch launch(t_->device());
  IndexedCopy copy(op);
  copy.target = launch.write(*t_);
  copy.value = value;
  run(launch, copy, IndexedCopy::kTarget, nullptr);
  return *t_;
}

void Picks::run(Launch& launch, IndexedCopy& copy, int indexed, const Tensor* other) const {
  const auto ndim = static_cast<int64_t>(shape_.size());
  for (int64_t d = ndim - 1; d >= 0; --d) {
    IndexedCopy::Shape::Offsets strides = {0, 0, index_strides_[d]};
    strides[indexed] = strides_[d];
    if (other) strides[1 - indexed] = broadcast_stride(*other, d, ndim);
    copy.layout.push(shape_[d], strides);
  }
  copy.width = width_of(*t_);
  copy.index = launch.read(index_);
  copy.index_width = width_of(index_);
  copy.pick_strides[indexed] = t_->stride(dim_);
  copy.bound = t_->size(dim_);
  runtime::check(kernels::copy_indexed(copy, launch.stream()));
}

}  // namespace tchk
