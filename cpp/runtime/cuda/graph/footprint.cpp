#include "cpp/runtime/cuda/graph/footprint.h"

#include "cpp/runtime/cuda/gpu.h"
#include "cpp/runtime/cuda/graph/fft_plans.h"
#include "cpp/runtime/cuda/stream_uses.h"
#include "cpp/runtime/host_memory.h"

namespace tchk::gpu {
namespace {

template <class T, class Test>
void erase_where(std::vector<T>& items, const Test& test) {
  items.erase(std::remove_if(items.begin(), items.end(), test), items.end());
}

template <class... Parts>
std::string moved(const Parts&... which) {
  return c10::str("every buffer of the graph must stay where it was captured, but ", which...,
                  " has moved, by a resize or by taking another tensor's data; capture again");
}

const void* address_of_gradient(const WeakTensor& parameter) {
  const Tensor gradient = gradient_of(parameter);
  return gradient.has_storage() ? gradient.storage().data() : nullptr;
}

}  // namespace

Footprint::View::View(const c10::TensorImpl& t)
    : sizes(t.sizes()), strides(t.strides()), offset(t.storage_offset()), dtype(t.dtype()) {}

bool Footprint::View::is_of(const c10::TensorImpl& t) const {
  return t.sizes().equals(sizes) && t.strides().equals(strides) && t.storage_offset() == offset &&
         t.dtype() == dtype;
}

void Footprint::note_inputs(const ObservedOp& op) {
  if (op.only_detaches()) return;
  // What an op first hands to another is its own result or temporary, or else a library keeps it.
  op.for_each_input([&](const Tensor& t) { note(t, /*may_be_new=*/op.outer_ops > 0); });
  if (!fft_plans_ && compat::starts_with(op.name(), "aten::_fft_")) {
    op.for_each_input([&](const Tensor& t) {
      if (t.is_cuda()) fft_plans_ = keep_fft_plans(t.get_device());
    });
  }
  if (op.is_script() && !op.record.inputs().empty() && op.record.inputs().front().isObject()) {
    owned_modules_.push_back(op.record.inputs().front());
  }
  if (!op.is_outermost()) return;
  note_scalars(op);
  note_gradients(op);
}

void Footprint::note_outputs(const ObservedOp& op) {
  if (op.only_detaches()) return;
  op.for_each_output([&](const Tensor& t) { note(t, /*may_be_new=*/true); });
}

void Footprint::note(const Tensor& t, bool may_be_new) {
  if (seen_.insert(t.unsafeGetTensorImpl()).second) {
    handles_.push_back({weak(t)});
    const c10::VariableVersion& counter = t.unsafeGetTensorImpl()->version_counter();
    if (t.is_cuda() && counter.enabled()) versions_.push_back({counter, counter.current_version()});
    if (!t.has_storage()) owned_opaque_.push_back(t);
  }
  if (!t.has_storage() || !seen_.insert(storage_of(t)).second) return;
  buffers_.push_back({weak_storage(t), t.storage().data(), t.is_cuda()});
  if (!may_be_new || !t.is_cuda()) owned_.push_back(t.storage());
}

void Footprint::note_scalars(const ObservedOp& op) {
  bool has_gpu_input = false;
  op.for_each_input([&](const Tensor& t) { has_gpu_input |= t.is_cuda(); });
  // A copy from or to pinned memory is a step of the graph, and so sees the value of its time.
  const bool passes_by_value = has_gpu_input && op.name().find("copy") == std::string_view::npos;
  op.for_each_input([&](const Tensor& t) {
    if (!is_cpu_number(t)) return;
    if (!passes_by_value && runtime::mapped_address(t) != nullptr) return;
    const size_t width = t.element_size();
    scalars_.push_back({weak_storage(t), t.storage_offset() * width, std::string(width, '\0')});
  });
}

void Footprint::note_gradients(const ObservedOp& op) {
  ran_backward_ |= is_in_backward();
  if (!op.reads_gradients()) return;
  watches_freezing_ = true;
  op.for_each_input([&](const Tensor& t) {
    if (is_parameter(t)) gradients_.push_back({weak(t), address_of_gradient(weak(t))});
  });
}

void Footprint::settle_gradients(const std::function<bool(const void*)>& is_in_pool) {
  // A backward pass in the graph makes some gradients itself, and decides which weights get none.
  const auto is_graphs_own = [&](const Gradient& gradient) {
    return gradient.address ? is_in_pool(gradient.address) : ran_backward_;
  };
  const auto is_left = [](const Gradient& at) { return address_of_gradient(at.parameter); };
  if (std::any_of(gradients_.begin(), gradients_.end(), is_left)) {
    return erase_where(gradients_, is_graphs_own);
  }
  // Code that ends by dropping the gradients would add to any that it found.
  for (Gradient& gradient : gradients_) {
    if (is_graphs_own(gradient)) gradient.address = nullptr;
  }
}

void Footprint::settle(const std::function<bool(const void*)>& is_in_pool) {
  seen_ = {};
  settle_gradients(is_in_pool);
  erase_where(versions_, [](const Version& version) {
    return version.counter.unique() || version.counter.current_version() == version.first;
  });
  erase_where(buffers_, [](const Buffer& buffer) {
    const auto storage = buffer.storage.lock();
    return !storage || storage->data() == nullptr;
  });
  for (Buffer& buffer : buffers_) {
    const auto storage = buffer.storage.lock();
    if (!storage) continue;
    // An empty `out` tensor gets its first buffer during the op, and a deferred result after it.
    if (buffer.address == nullptr || buffer.address == kNoMemoryYet)
      buffer.address = storage->data();
    buffer.is_output = buffer.is_on_gpu && is_in_pool(buffer.address);
    if (!buffer.is_output) owned_.emplace_back(storage);
  }
  erase_where(handles_, [](const Handle& handle) {
    const auto tensor = handle.tensor.lock();
    return !tensor || !tensor->has_storage();
  });
  for (Handle& handle : handles_) {
    const auto tensor = handle.tensor.lock();
    if (!tensor) continue;
    handle.address = tensor->storage().data();
    // The shape of an output means nothing to a replay, and a nested tensor has none.
    if (!is_in_pool(handle.address) && !tensor->is_nested()) handle.view.emplace(*tensor);
    handle.requires_grad = tensor->requires_grad();
  }
  for (Scalar& scalar : scalars_) scalar.bytes = scalar.present_bytes(*scalar.storage.lock());
}

std::vector<c10::Storage> Footprint::outputs() const {
  std::vector<c10::Storage> outputs;
  for (const Buffer& buffer : buffers_) {
    if (auto storage = buffer.storage.lock(); storage && buffer.is_output) {
      outputs.emplace_back(std::move(storage));
    }
  }
  return outputs;
}

std::optional<std::string> Footprint::find_change() const {
  for (const Handle& handle : handles_) {
    const auto tensor = handle.tensor.lock();
    if (!tensor) continue;
    if (tensor->storage().data() != handle.address ||
        (handle.view && !handle.view->is_of(*tensor))) {
      return moved("the tensor that now has shape ", tensor->sizes());
    }
    if (watches_freezing_ && tensor->requires_grad() != handle.requires_grad) {
      return "a tensor has been frozen or unfrozen; capture again";
    }
  }
  for (const Buffer& buffer : buffers_) {
    if (buffer.is_output) continue;
    const auto storage = buffer.storage.lock();
    if (storage && storage->data() != buffer.address) {
      return moved("the storage that now has ", storage->nbytes(), " bytes");
    }
  }
  for (const Gradient& gradient : gradients_) {
    if (address_of_gradient(gradient.parameter) != gradient.address) {
      return "the optimizer in the graph reads the gradients that the weights had in the capture, "
             "but one has been dropped, replaced or added; capture zero_grad and the backward pass "
             "with the step, or zero the gradients in place";
    }
  }
  for (const Scalar& scalar : scalars_) {
    const auto storage = scalar.storage.lock();
    if (storage && scalar.present_bytes(*storage) != scalar.bytes) {
      return "the graph holds the value that a CPU tensor had in the capture, but that has "
             "changed; keep the value in a GPU tensor, and capture again";
    }
  }
  return std::nullopt;
}

void Footprint::note_replay(c10::cuda::CUDAStream stream) {
  for (Version& version : versions_) version.counter.bump();
  if (!replay_streams_.insert(stream).second) return;
  for (const Buffer& buffer : buffers_) {
    const auto storage = buffer.storage.lock();
    if (storage && buffer.is_on_gpu) keep_for_stream(c10::Storage(storage), stream);
  }
}

}  // namespace tchk::gpu
