#include "cpp/deferred/signature.h"

#include <ATen/EmptyTensor.h>

#include <atomic>

#include "cpp/core/dispatcher.h"
#include "cpp/core/views.h"
#include "cpp/deferred/limits.h"
#include "cpp/runtime/autocast.h"

namespace tchk::deferred {
namespace {

std::atomic<uint64_t> signatures_made = 0;

// The caller is free to change a list or a CPU tensor afterwards.
c10::IValue snapshot_of(const c10::IValue& value) {
  if (value.isList()) {
    c10::impl::GenericList list = value.toList().copy();
    for (size_t i = 0; i < list.size(); ++i) list.set(i, snapshot_of(list.get(i)));
    return list;
  }
  if (!value.isTensor() || !value.toTensor().defined()) return value;
  const Tensor& t = value.toTensor();
  if (t.dim() > 0 || !is_cpu_number(t)) return Tensor();
  const Tensor copy = at::detail::empty_cpu({}, t.scalar_type());
  std::memcpy(copy.mutable_data_ptr(), t.const_data_ptr(), t.element_size());
  copy.unsafeGetTensorImpl()->set_wrapped_number(is_wrapped_number(t));
  return copy;
}

bool has_memory_of_its_own(const Tensor& t) {
  return store_their_values({&t}) && !t.is_view() && !t.is_inference() && t.has_storage() &&
         t.storage().use_count() == 1 && t.storage().resizable();
}

}  // namespace

TensorType::TensorType(const Tensor& t)
    : dtype(t.scalar_type()),
      sizes(t.sizes()),
      strides(t.strides()),
      span(at::detail::computeStorageNbytes(sizes, strides, t.element_size())),
      is_dense(t.is_non_overlapping_and_dense()) {}

bool TensorType::is_of(const Tensor& t) const {
  return t.scalar_type() == dtype && t.sizes().equals(sizes) && t.strides().equals(strides);
}

Tensor TensorType::view(c10::Storage storage, int64_t offset) const {
  const auto width = static_cast<int64_t>(c10::elementSize(dtype));
  return view_of(std::move(storage), dtype, sizes, strides, offset / width);
}

ThreadModes ThreadModes::current() {
  const c10::DispatchKeySet excluded = c10::impl::tls_local_dispatch_key_set().excluded_;
  const bool autocasts = !excluded.has(c10::DispatchKey::AutocastCUDA);
  return {excluded,
          autocasts ? at::autocast::get_autocast_dtype(at::kCUDA) : at::ScalarType::Undefined};
}

Signature::Signature(const Invocation& call, c10::DispatchKeySet later_keys, Key words)
    : op(call.op),
      id(++signatures_made),
      key(std::move(words)),
      hash(hash_of(key)),
      keys(later_keys),
      modes(ThreadModes::current()) {
  for (const c10::IValue& value : call.arguments) arguments.push_back(snapshot_of(value));
  const c10::ArrayRef<Operand> operands = call.operands();
  for (const auto& [tensor, position, is_written] : operands) {
    std::optional<size_t> same_as = call.alias_of(parameters.size());
    if (same_as && !operands[*same_as].tensor->is_same(*tensor)) same_as.reset();
    parameters.push_back({TensorType(*tensor), position, is_written, same_as});
    work += static_cast<int64_t>(tensor->nbytes());
  }
}

void Signature::learn(c10::ArrayRef<Tensor> operands, Arguments returned) {
  // It has resized its `out`.
  for (size_t i = 0; i < operands.size(); ++i) {
    if (!parameters[i].type.is_of(operands[i])) return;
  }
  for (const c10::IValue& value : returned) {
    if (!value.isTensor() || !value.toTensor().defined()) {
      // Only attention returns numbers that are no values of its operands.
      if (!value.isTensor() && !(value.isInt() && op.has_dropout())) return;
      results.emplace_back(value);
      continue;
    }
    const Tensor& t = value.toTensor();
    const auto is_target = [&](const Tensor& operand) {
      return parameters[&operand - operands.data()].is_written && operand.is_same(t);
    };
    if (const auto* target = std::find_if(operands.begin(), operands.end(), is_target);
        target != operands.end()) {
      results.emplace_back(OperandAt{static_cast<size_t>(target - operands.begin())});
    } else if (t.device().type() != deferred_device_type) {
      if (!op.has_dropout() || t.dim() > 0) return;
      // The random state that attention has not used.
      const Tensor unused = at::detail::empty_cpu({}, t.scalar_type());
      std::memset(unused.mutable_data_ptr(), 0, unused.element_size());
      results.emplace_back(c10::IValue(unused));
    } else {
      if (!has_memory_of_its_own(t) || t.use_count() > 1) return;
      made.push_back({results.size(), TensorType(t), t.storage_offset() * t.element_size(),
                      t.storage().nbytes(), static_cast<uint32_t>(t._version())});
      results.emplace_back(MadeAt{made.size() - 1});
      work += static_cast<int64_t>(t.storage().nbytes());
    }
  }
  is_deferrable = true;
}

bool Signature::fits(c10::ArrayRef<Operand> operands) const {
  for (size_t i = 0; i < operands.size(); ++i) {
    const Tensor& t = *operands[i].tensor;
    const int64_t span = parameters[i].type.span,
                  end = t.storage_offset() * t.element_size() + span;
    if (span > 0 && end > static_cast<int64_t>(t.storage().nbytes())) return false;
  }
  return true;
}

Signature* Signatures::find(const Key& key) {
  const auto found = by_hash_.find(hash_of(key));
  if (found == by_hash_.end() || found->second->key != key) return nullptr;
  found->second->last_use = ++uses_;
  return found->second.get();
}

bool Signatures::would_evict(const Key& key) const {
  return by_hash_.size() >= limits::kMaxSignatures || by_hash_.count(hash_of(key)) > 0;
}

void Signatures::add(std::unique_ptr<Signature> signature) {
  if (by_hash_.size() >= limits::kMaxSignatures) evict_older_half(by_hash_);
  signature->first_round = round_;
  signature->last_use = ++uses_;
  by_hash_[signature->hash] = std::move(signature);
}

}  // namespace tchk::deferred
