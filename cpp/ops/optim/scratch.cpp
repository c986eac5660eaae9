#include "cpp/ops/optim/scratch.h"

#include <ATen/ops/empty.h>

#include "cpp/core/output.h"
#include "cpp/core/views.h"

namespace tchk::optim::stock {

Scratch::Scratch(Variables variables) {
  for (const Variable* variable : variables) {
    const Tensor& weight = variable->weight;
    size_t& bytes = devices_[weight.device()].bytes;
    bytes = std::max(bytes, weight.numel() * c10::elementSize(working_dtype(weight)));
  }
}

Tensor Scratch::like(const Variable& variable, Slot slot) {
  const Tensor& weight = variable.weight;
  OnDevice& device = devices_.at(weight.device());
  c10::Storage& memory = device.slots[slot];
  if (!memory) {
    const auto bytes = static_cast<int64_t>(device.bytes);
    memory = at::empty({bytes}, weight.options().dtype(at::kByte)).storage();
  }
  return view_of(memory, working_dtype(weight), weight.sizes(), dense_strides_like(weight), 0);
}

Working::Working(const Tensor& t, const Variable& variable, Scratch& scratch, Scratch::Slot slot)
    : original_(t) {
  const bool is_stored_so =
      t.scalar_type() == working_dtype(variable.weight) && !t.is_conj() && !t.is_neg();
  whole_ = is_stored_so ? t : scratch.like(variable, slot);
  real_ = as_real(whole_);
}

const Tensor& Working::load() const {
  if (!whole_.is_same(original_)) whole_.copy_(original_);
  return real_;
}

void Working::store() const {
  if (!whole_.is_same(original_)) original_.copy_(whole_);
}

}  // namespace tchk::optim::stock
