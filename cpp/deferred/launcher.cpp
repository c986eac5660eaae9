#include "cpp/deferred/launcher.h"

#include <cstring>

#include "cpp/deferred/check.h"
#include "cpp/deferred/hook.h"
#include "cpp/install/install.h"
#include "cpp/runtime/autocast.h"
#include "cpp/runtime/compiled.h"
#include "cpp/runtime/error.h"
#include "cpp/runtime/waits.h"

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

// Calls `visit(buffer, is_written)` for each that a node uses.
template <class Visit>
void for_each_buffer(const Plan& plan, const Node& node, const Visit& visit) {
  const Signature& signature = *node.signature;
  for (size_t i = 0; i < signature.parameters.size(); ++i) {
    visit(plan.views[node.first_operand + i].buffer, signature.parameters[i].is_written);
  }
  for (uint32_t i = 0; i < signature.made.size(); ++i) visit(node.first_made + i, true);
}

template <class Visit>
void for_each_buffer(const Plan& plan, Step step, const Visit& visit) {
  if (!step.group) return for_each_buffer(plan, plan.nodes[step.node], visit);
  for (const uint32_t buffer : step.group->buffers) visit(buffer, false);
  for (const uint32_t node : step.group->stored) {
    for_each_buffer(plan, plan.nodes[node], [&](uint32_t buffer, bool is_written) {
      if (is_written) visit(buffer, true);
    });
  }
}

// Delivers the results that are whole, although the steps from `failed` on will never run.
void deliver_finished(Plan& plan, Launcher& launcher, const Steps& steps, size_t failed) {
  for (size_t at = failed; at < steps.all.size(); ++at) {
    const Step step = steps.all[at];
    for_each_buffer(plan, step, [&](uint32_t buffer, bool is_written) {
      // In eager code too, the op that fails leaves its target as it is.
      const bool is_spared =
          at == failed && !step.group && buffer < plan.nodes[step.node].first_made;
      if (is_written && !is_spared) launcher.memory[buffer] = {};
    });
  }
  for (size_t b = 0; b < plan.buffers.size(); ++b) {
    Buffer& buffer = plan.buffers[b];
    const c10::Storage& written = launcher.memory[b].storage;
    if (!buffer.is_input() && buffer.storage && written) deliver(buffer, written);
  }
}

}  // namespace

Memory Memory::like(const Buffer& buffer, c10::Device device) {
  const auto lead =
      static_cast<int64_t>(reinterpret_cast<uintptr_t>(buffer.address()) % Plan::kAlignment);
  return {c10::Storage(c10::Storage::use_byte_size_t(), lead + buffer.touched.bytes(),
                       c10::GetAllocator(device.type()), /*resizable=*/true),
          buffer.touched.begin - lead};
}

const Memory& Launcher::memory_of(uint32_t buffer) {
  if (!memory[buffer].storage)
    memory[buffer] = Memory::like(plan_.buffers[buffer], plan_.stream.device());
  return memory[buffer];
}

void Launcher::push_arguments(const Node& node) {
  const Signature& signature = *node.signature;
  stack_.assign(signature.arguments.begin(), signature.arguments.end());
  c10::SmallVector<Tensor, 8> operands;
  for (const Signature::Parameter& parameter : signature.parameters) {
    const View& view = plan_.views[node.first_operand + operands.size()];
    const auto& [storage, origin] = memory_of(view.buffer);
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

void Launcher::launch_node(const Node& node) {
  const Signature& signature = *node.signature;
  const ModesOfCall modes(signature.modes);
  push_arguments(node);
  signature.op.handle.redispatchBoxed(signature.keys, &stack_);
  for (size_t i = 0; i < signature.made.size(); ++i) {
    memory[node.first_made + i].storage = storage_of_result(signature.made[i]);
  }
  stack_.clear();
}

void Launcher::launch_group(const Group& group) {
  if (const auto difference = verifies ? check_on(memory, plan_, group) : std::nullopt) {
    fail(Fault::kTorch, "tch-kernels differs from aten in ", group.label, ": ", *difference,
         "\nLeave the ops unfused with TCH_KERNELS_EXCEPT=fusion, and please report this with the ",
         "output of tch_kernels::diagnose().");
  }
  c10::SmallVector<const void*, 64> argument;
  for (const uint32_t buffer : group.buffers) {
    const auto& [storage, origin] = memory_of(buffer);
    argument.push_back(static_cast<const char*>(storage.data()) +
                       (plan_.buffers[buffer].origin() - origin));
  }
  argument.resize(argument.size() + (group.words.size() + 1) / 2);
  std::memcpy(&argument[group.buffers.size()], group.words.data(),
              group.words.size() * sizeof(uint32_t));

  const c10::Device device = plan_.stream.device();
  void* const function = group.kernel->function();
  if (device.is_cuda()) {
    return runtime::launch_kernel(function, argument.data(), group.blocks, group.threads,
                                  group.shared_bytes, device);
  }
  // The tests compile the same source for the CPU.
  reinterpret_cast<void (*)(const void*, uint32_t, uint32_t)>(function)(
      argument.data(), group.blocks, group.threads);
}

void Launcher::launch(Step step) {
  // A profile then shows whose kernels these are.
  at::RecordFunction record(at::RecordScope::FUNCTION);
  const std::vector<c10::IValue> none;
  if (record.isActive()) {
    record.before(
        (step.group ? step.group->label : plan_.nodes[step.node].signature->op.name).c_str(),
        &none);
  }
  step.group ? launch_group(*step.group) : launch_node(plan_.nodes[step.node]);
}

void Launcher::launch(const Steps& steps, size_t& done,
                      c10::function_ref<void(uint32_t)> on_last_use) {
  std::vector<uint32_t> last_use(plan_.buffers.size());
  for (size_t at = 0; at < steps.all.size(); ++at) {
    for_each_buffer(plan_, steps.all[at], [&](uint32_t buffer, bool) { last_use[buffer] = at; });
  }
  for (done = 0; done < steps.all.size(); ++done) {
    launch(steps.all[done]);
    for_each_buffer(plan_, steps.all[done], [&](uint32_t buffer, bool) {
      if (last_use[buffer] == done) on_last_use(buffer);
    });
  }
}

void launch_one_by_one(Plan& plan, const Steps& steps) {
  Launcher launcher(plan);
  launcher.verifies =
      steps.fused_nodes > 0 && install::verifies() && runtime::may_wait(plan.stream.device());
  for (size_t b = 0; b < plan.buffers.size(); ++b) {
    if (plan.buffers[b].is_input()) launcher.memory[b].storage = std::move(plan.buffers[b].storage);
  }
  // Not before its last use: once it has memory, another thread would not wait for the rest.
  const auto release = [&](uint32_t b) {
    if (plan.buffers[b].storage) deliver(plan.buffers[b], launcher.memory_of(b).storage);
    launcher.memory[b] = {};
  };
  size_t done = 0;
  try {
    launcher.launch(steps, done, release);
  } catch (...) {
    deliver_finished(plan, launcher, steps, done);
    throw;
  }
  // No step makes the empty results that some fused ops have beside their first.
  for (uint32_t b = 0; b < plan.buffers.size(); ++b) release(b);
}

void deliver(Buffer& result, c10::DataPtr memory) {
  static_cast<PendingStorage*>(result.storage.unsafeGetStorageImpl())->receive(std::move(memory));
  result.storage = {};
}

}  // namespace tchk::deferred
