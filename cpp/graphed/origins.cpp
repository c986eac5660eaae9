#include "cpp/graphed/origins.h"

#include <unordered_set>

#include "cpp/runtime/runtime.h"

namespace tchk::graphed {
namespace {

std::string shape_of(const Tensor& t) {
  if (t.is_nested()) return "a nested tensor";
  return c10::str("a ", t.scalar_type(), " tensor ", t.sizes());
}

std::string place_of(const Tensor& t) {
  if (!t.has_storage() || t.is_nested()) return c10::str(t.unsafeGetTensorImpl());
  return c10::str(t.storage().data(), "+", t.storage_offset(), " with strides ", t.strides());
}

}  // namespace

Origins::Origins(TensorPtrs inputs, const std::vector<WeakTensor>& parameters) {
  for (const Tensor* t : inputs) {
    const std::string name = c10::str("input ", inputs_.size());
    add(*t, {weak(*t), buffer_of(*t, Buffer::kInput), Handle::kGiven, name});
    inputs_.push_back(storage_of(*t));
  }
  for (size_t i = 0; i < parameters.size(); ++i) {
    const Tensor gradient = gradient_of(parameters[i]);
    if (!gradient.has_storage()) continue;
    const std::string name = c10::str("the gradient of weight ", i + 1);
    add(gradient,
        {weak(gradient), buffer_of(gradient, Buffer::kGradient, name), Handle::kGiven, name});
  }
}

void Origins::add(const Tensor& t, Handle handle) {
  if (numbers_.emplace(t.unsafeGetTensorImpl(), handles_.size()).second) {
    handles_.push_back(std::move(handle));
  }
}

Origins::Buffer* Origins::buffer_of(const Tensor& t, Buffer::Kind kind, const std::string& source) {
  if (!t.has_storage()) return nullptr;
  auto found = buffers_.find(storage_of(t));
  if (found == buffers_.end()) {
    Buffer buffer = {weak_storage(t), kind, source, kind == Buffer::kMade && op_.has_gpu_input};
    found = buffers_.emplace(storage_of(t), std::move(buffer)).first;
  }
  return &found->second;
}

size_t Origins::note_argument(const Tensor& t) {
  Buffer* buffer = buffer_of(t, Buffer::kFound);
  if (buffer) buffer->is_argument = true;
  if (!is_known(t)) add(t, {weak(t), buffer, Handle::kFound, shape_of(t), place_of(t)});
  return numbers_.at(t.unsafeGetTensorImpl());
}

void Origins::note_result(const Tensor& t, size_t position) {
  const std::string name = position == 0 ? "the result" : c10::str("result ", position + 1);
  Buffer* buffer = buffer_of(t, Buffer::kMade, op_.name);
  const bool is_new = buffer && buffer->source == op_.name && !op_.has_sparse_input;
  add(t, {weak(t), buffer, Handle::kResult, name + " of " + op_.name, {}, is_new});
}

void Origins::note_inner(const Tensor& t) { buffer_of(t, Buffer::kMade, op_.name); }

void Origins::note_write(const c10::StorageImpl* storage) {
  buffers_.at(storage).is_written = true;
}

bool Origins::is_argument(const Tensor& t) const {
  return t.has_storage() && buffers_.at(storage_of(t)).is_argument;
}

bool Origins::is_made_in_run(const Tensor& t) const {
  return t.has_storage() && buffers_.at(storage_of(t)).kind == Buffer::kMade;
}

bool Origins::is_made_from_gpu(const Tensor& t) const {
  return t.has_storage() && buffers_.at(storage_of(t)).is_made_from_gpu;
}

// Some new tensors come from no op, such as a fused script's results and what `Tensor::data`
// returns. Unlike those that the function reached by itself, they are gone when it returns.
bool Origins::is_outside(const Handle& handle) const {
  if (handle.kind != Handle::kFound) return false;
  if (!handle.buffer || handle.buffer->kind == Buffer::kInput) return !handle.tensor.expired();
  return handle.buffer->kind == Buffer::kFound && !runtime::is_dropped(handle.buffer->storage);
}

std::string Origins::describe(size_t number) const {
  const Handle& handle = handles_[number];
  if (handle.kind != Handle::kFound) return handle.name;
  if (is_outside(handle)) return handle.name + " at " + handle.place;
  if (!handle.buffer || handle.buffer->source.empty()) return handle.name;
  return handle.name + " from " + handle.buffer->source;
}

Writes Origins::writes() const {
  Writes writes;
  for (const c10::StorageImpl* input : inputs_) {
    writes.to_inputs.push_back(buffers_.at(input).is_written);
  }
  for (const Handle& handle : handles_) {
    if (!handle.buffer || !is_outside(handle)) continue;
    const WeakStorage& storage = handle.buffer->storage;
    writes.outside.emplace(storage._unsafe_get_target(),
                           Writes::Outside{storage, handle.buffer->is_written});
  }
  return writes;
}

std::vector<Trace::Handle> Origins::outside_handles() const {
  std::vector<Trace::Handle> outside;
  for (const Handle& handle : handles_) {
    const Tensor live = is_outside(handle) ? locked(handle.tensor) : Tensor();
    if (live.defined()) outside.push_back({handle.tensor, live.requires_grad()});
  }
  return outside;
}

std::vector<WeakTensor> Origins::parameters() const {
  std::vector<WeakTensor> parameters;
  for (const Trace::Handle& handle : outside_handles()) {
    const Tensor live = locked(handle.tensor);
    if (live.defined() && is_parameter(live)) parameters.push_back(handle.tensor);
  }
  return parameters;
}

bool Origins::writes_parameters() const {
  const std::vector<WeakTensor> all = parameters();
  return std::any_of(all.begin(), all.end(), [&](const WeakTensor& parameter) {
    const Buffer* buffer = handles_[numbers_.at(parameter._unsafe_get_target())].buffer;
    return buffer && buffer->is_written;
  });
}

std::optional<std::string> Origins::find_kept() const {
  std::unordered_set<const c10::StorageImpl*> gradients;
  for (const WeakTensor& parameter : parameters()) {
    gradients.insert(storage_of(gradient_of(parameter)));
  }
  for (const Handle& handle : handles_) {
    if (handle.kind != Handle::kResult) continue;
    const Buffer* buffer = handle.buffer;
    if (buffer &&
        (buffer->kind != Buffer::kMade || gradients.count(buffer->storage._unsafe_get_target()))) {
      continue;
    }
    const bool is_gone =
        handle.has_new_buffer ? runtime::is_dropped(buffer->storage) : handle.tensor.expired();
    if (!is_gone) return handle.name;
  }
  return std::nullopt;
}

}  // namespace tchk::graphed
