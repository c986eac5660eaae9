#include "cpp/runtime/cuda/footprint.h"

#include "cpp/runtime/cuda/gpu.h"

namespace tchk::gpu {
namespace {

// RecordFunction callbacks carry no state, and one capture runs at a time.
std::atomic<Footprint*> observed_footprint = nullptr;

}  // namespace

void Footprint::start_observing() {
  observed_footprint = this;
  const auto before = [](const at::RecordFunction& op) -> std::unique_ptr<at::ObserverContext> {
    if (Footprint* footprint = observed_footprint) {
      for (const c10::IValue& input : op.inputs()) footprint->note(input, /*is_output=*/false);
    }
    return nullptr;
  };
  const auto after = [](const at::RecordFunction& op, at::ObserverContext*) {
    if (Footprint* footprint = observed_footprint) {
      for (const c10::IValue& output : op.outputs()) footprint->note(output, /*is_output=*/true);
    }
  };
  // TorchScript's fused kernels pass through no op, so a script's own arguments are noted too.
  observer_ = at::addThreadLocalCallback(
      at::RecordFunctionCallback(before, after)
          .needsInputs(true)
          .needsOutputs(true)
          .scopes({at::RecordScope::FUNCTION, at::RecordScope::TORCHSCRIPT_FUNCTION}));
}

void Footprint::stop_observing() {
  at::removeCallback(observer_);
  observed_footprint = nullptr;
  pooled_.clear();
  for (auto entry = watched_.begin(); entry != watched_.end();) {
    const auto tensor = entry->second.tensor.lock();
    if (tensor) entry->second.address = tensor->storage().data();
    entry = tensor ? std::next(entry) : watched_.erase(entry);
  }
}

void Footprint::note(const c10::IValue& value, bool is_output) {
  if (value.isTensor()) return note(value.toTensor(), is_output);
  const auto note_each = [&](const auto& parts) {
    for (const c10::IValue& part : parts) note(part, is_output);
  };
  if (value.isList()) note_each(value.toListRef());
  if (value.isTuple()) note_each(value.toTupleRef().elements());
  if (value.isObject()) note_each(value.toObjectRef().slots());
  if (!value.isGenericDict()) return;
  for (const auto& entry : value.toGenericDict()) note(entry.value(), is_output);
}

void Footprint::note(const Tensor& t, bool is_output) {
  if (!t.defined()) return;
  const std::lock_guard lock(mutex_);
  if (!t.has_storage()) return opaque_.push_back(t);
  watched_.try_emplace(t.unsafeGetTensorImpl(),
                       Watched{decltype(Watched::tensor)(t.getIntrusivePtr()), nullptr});

  const c10::Storage& storage = t.storage();
  const c10::StorageImpl* key = storage.unsafeGetStorageImpl();
  if (pooled_.count(key) > 0) return;
  if (const auto held = held_.find(key); held != held_.end()) {
    // An empty `out` tensor gets its first buffer during the op.
    if (held->second.address == nullptr) held->second.address = storage.data();
  } else if (is_output && storage.use_count() == 1 && t.is_cuda() &&
             runtime::is_capturing(t.device())) {
    pooled_.emplace(key, storage.getWeakStorageImpl());
  } else {
    held_.emplace(key, Held{storage, storage.data()});
  }
}

void Footprint::keep_for(c10::cuda::CUDAStream stream) {
  if (!replay_streams_.insert(stream).second) return;
  for (const auto& [key, held] : held_) {
    if (held.storage.device().is_cuda()) keep_for_stream(held.storage.data_ptr(), stream);
  }
}

void Footprint::require_unmoved() const {
  const auto moved = [](const auto&... which) {
    invalid("every buffer of the graph must stay where it was captured, but ", which...,
            " has moved, by a resize or by taking another tensor's data; capture again");
  };
  for (const auto& [key, watched] : watched_) {
    const auto tensor = watched.tensor.lock();
    if (tensor && tensor->storage().data() != watched.address) {
      moved("the tensor that now has shape ", tensor->sizes());
    }
  }
  for (const auto& [key, held] : held_) {
    if (held.address != nullptr && held.storage.data() != held.address) {
      moved("the storage that now has ", held.storage.nbytes(), " bytes");
    }
  }
}

}  // namespace tchk::gpu
