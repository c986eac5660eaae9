#include "cpp/deferred/launcher.h"

#include "cpp/deferred/hook.h"
#include "cpp/runtime/autocast.h"

namespace tchk::deferred {
namespace {

// Puts the thread in the modes that an op was called in, while it lives.
class ModesOfCall {
 public:
  explicit ModesOfCall(const ThreadModes& modes)
      : keys_(c10::default_included_set, modes.excluded.add(kHookKey)) {
    if (modes.autocast_dtype == at::ScalarType::Undefined) return;
    usual_dtype_ = at::autocast::get_autocast_dtype(at::kCUDA);
    at::autocast::set_autocast_dtype(at::kCUDA, modes.autocast_dtype);
  }
  ~ModesOfCall() {
    if (usual_dtype_) at::autocast::set_autocast_dtype(at::kCUDA, *usual_dtype_);
  }

 private:
  c10::impl::ForceDispatchKeyGuard keys_;
  std::optional<at::ScalarType> usual_dtype_;
};

void deliver(Buffer& result, const c10::Storage& written) {
  deliver(result, std::move(written.unsafeGetStorageImpl()->mutable_data_ptr()));
}

// The results that are whole, although the nodes from `failed` on will never run.
void deliver_finished(Plan& plan, Launcher& launcher, uint32_t failed) {
  // In eager code too, the op that fails leaves its target as it is.
  for (uint32_t n = failed + 1; n < plan.nodes.size(); ++n) {
    const Node& node = plan.nodes[n];
    for (size_t i = 0; i < node.signature->parameters.size(); ++i) {
      if (!node.signature->parameters[i].is_written) continue;
      launcher.memory[plan.views[node.first_operand + i].buffer] = {};
    }
  }
  for (uint32_t b = 0; b < plan.nodes[failed].first_made; ++b) {
    Buffer& buffer = plan.buffers[b];
    const c10::Storage& written = launcher.memory[b].storage;
    if (!buffer.is_input() && buffer.storage && written) deliver(buffer, written);
  }
}

}  // namespace

void Launcher::push_arguments(const Node& node) {
  const Signature& signature = *node.signature;
  stack_.assign(signature.arguments.begin(), signature.arguments.end());
  c10::SmallVector<Tensor, 8> operands;
  for (const Signature::Parameter& parameter : signature.parameters) {
    const View& view = plan_.views[node.first_operand + operands.size()];
    const auto& [storage, origin] = memory[view.buffer];
    Tensor t = parameter.same_as ? operands[*parameter.same_as]
                                 : parameter.type.view(
                                       storage, parameter.type.span > 0 ? view.offset - origin : 0);
    const auto [argument, element] = parameter.position;
    c10::IValue& value = stack_[argument];
    if (element == Position::kWhole) {
      value = t;
    } else {
      if (value.isSameIdentity(signature.arguments[argument])) value = value.toList().copy();
      value.toList().set(element, t);
    }
    operands.push_back(std::move(t));
  }
}

c10::Storage Launcher::storage_of_result(const Signature::Made& made) {
  const Tensor& t = stack_[made.place].toTensor();
  if (made.type.is_of(t) && t.storage_offset() * t.element_size() == made.offset &&
      t.storage().nbytes() == made.storage_bytes && t.storage().use_count() == 1) {
    return t.storage();
  }
  // The program has already seen the layout of the earlier call.
  const c10::Storage storage(c10::Storage::use_byte_size_t(), made.storage_bytes,
                             c10::GetAllocator(t.device().type()), /*resizable=*/true);
  made.type.view(storage, made.offset).copy_(t);
  return storage;
}

void Launcher::launch(uint32_t n, c10::function_ref<void(uint32_t)> on_last_use) {
  const Node& node = plan_.nodes[n];
  const Signature& signature = *node.signature;
  {
    const ModesOfCall modes(signature.modes);
    // A profile then shows whose kernels these are.
    at::RecordFunction record(at::RecordScope::FUNCTION);
    if (const std::vector<c10::IValue> none; record.isActive()) {
      record.before(signature.op.name.c_str(), &none);
    }
    push_arguments(node);
    signature.op.handle.redispatchBoxed(signature.keys, &stack_);
    for (size_t i = 0; i < signature.made.size(); ++i) {
      memory[node.first_made + i].storage = storage_of_result(signature.made[i]);
    }
    stack_.clear();
  }
  const auto end_use = [&](uint32_t buffer) {
    if (plan_.buffers[buffer].last_use == n) on_last_use(buffer);
  };
  for (size_t i = 0; i < signature.parameters.size(); ++i) {
    end_use(plan_.views[node.first_operand + i].buffer);
  }
  for (uint32_t i = 0; i < signature.made.size(); ++i) end_use(node.first_made + i);
}

void launch_one_by_one(Plan& plan) {
  Launcher launcher(plan);
  for (size_t b = 0; b < plan.buffers.size(); ++b) {
    if (plan.buffers[b].is_input()) launcher.memory[b].storage = std::move(plan.buffers[b].storage);
  }
  // Not before its last use: once it has memory, another thread would not wait for the rest.
  const auto release = [&](uint32_t b) {
    if (plan.buffers[b].storage) deliver(plan.buffers[b], launcher.memory[b].storage);
    launcher.memory[b] = {};
  };
  uint32_t node = 0;
  try {
    for (; node < plan.nodes.size(); ++node) launcher.launch(node, release);
  } catch (...) {
    deliver_finished(plan, launcher, node);
    throw;
  }
}

void deliver(Buffer& result, c10::DataPtr memory) {
  static_cast<PendingStorage*>(result.storage.unsafeGetStorageImpl())->receive(std::move(memory));
  result.storage = {};
}

}  // namespace tchk::deferred
