#include "cpp/install/shadow.h"

#include <ATen/EmptyTensor.h>

#include "cpp/core/views.h"

namespace tchk::install {

Shadow::Shadow(const Operands& operands) {
  const Tensor* target = operands.target();
  if (target == nullptr) return;
  // libtorch's blocks are aligned to this, so the copy is aligned as the original is, and takes the
  // same path through a kernel.
  constexpr int64_t kMargin = 512;
  std::vector<const Tensor*> aliases;
  int64_t begin = INT64_MAX, end = 0;
  for (const Tensor* t : operands.all()) {
    if (!t->is_alias_of(*target)) continue;
    aliases.push_back(t);
    const int64_t first = t->storage_offset() * t->element_size();
    const int64_t span =
        at::detail::computeStorageNbytes(t->sizes(), t->strides(), t->element_size());
    begin = std::min(begin, first);
    end = std::max(end, first + span);
  }
  end = std::min<int64_t>(end + kMargin, target->storage().nbytes());
  begin = std::max<int64_t>(std::min(begin, end) / kMargin - 1, 0) * kMargin;

  bytes_ = view_of(target->storage(), at::kByte, {end - begin}, {1}, begin).clone();
  for (const Tensor* t : aliases) {
    moved_[t->unsafeGetTensorImpl()] =
        view_of(bytes_.storage(), t->scalar_type(), t->sizes(), t->strides(),
                t->storage_offset() - begin / t->element_size());
  }
}

Shadow Shadow::clone() const {
  Shadow other = *this;
  if (bytes_.defined()) other.bytes_ = bytes_.clone();
  for (auto& [original, t] : other.moved_) {
    t = view_of(other.bytes_.storage(), t.scalar_type(), t.sizes(), t.strides(),
                t.storage_offset());
  }
  return other;
}

const Tensor& Shadow::operator()(const Tensor& t) const {
  const auto moved = moved_.find(t.unsafeGetTensorImpl());
  return moved == moved_.end() ? t : moved->second;
}

OptionalTensors Shadow::operator()(const OptionalTensors& list) const {
  OptionalTensors moved;
  for (const std::optional<Tensor> t : list) moved.push_back(t ? std::optional((*this)(*t)) : t);
  return moved;
}

std::vector<Tensor> Shadow::operator()(const at::ITensorListRef& list) const {
  std::vector<Tensor> moved;
  for (const Tensor& t : list) moved.push_back((*this)(t));
  return moved;
}

}  // namespace tchk::install
