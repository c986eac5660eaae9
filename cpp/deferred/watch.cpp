#include "cpp/deferred/watch.h"

#include "cpp/deferred/queue.h"
#include "cpp/runtime/stream.h"

namespace tchk::deferred {
namespace {

thread_local bool is_thread_unwatched = false;
std::atomic<bool> has_second_stream = false;

// False if it is lost.
bool settle_tensor(const Tensor& t, c10::function_ref<bool()> is_written, const Queue* own) {
  if (!t.defined() || t.device().type() != deferred_device_type) return true;
  if (t.has_storage()) return Queue::settle(*t.storage().unsafeGetStorageImpl(), is_written, own);
  // A sparse tensor has its memory in others, which it does not show.
  Queue::flush_all({Reason::kUnsupported});
  return true;
}

// `set_` takes one, which is how tensors are saved.
bool settle_storage(const c10::IValue& value, const Queue* own) {
  return !value.isStorage() ||
         Queue::settle(*value.toStorage().unsafeGetStorageImpl(), [] { return false; }, own);
}

std::unique_ptr<at::ObserverContext> before_op(const at::RecordFunction& record) {
  if (is_thread_unwatched) return nullptr;
  const Arguments arguments = record.inputs();
  // Looking an op up is slow, and most touch nothing that a queue holds.
  std::optional<const OpTraits*> known;
  const auto traits = [&] { return known ? *known : known.emplace(OpTraits::of(record)); };
  if (has_second_stream && traits()) {
    const Invocation call(*traits(), arguments, at::kCUDA);
    if (call.waits()) settle_stream(*call.device());
  }
  for (size_t i = 0; i < arguments.size(); ++i) {
    const auto is_written = [&] { return traits() && traits()->may_write(i, arguments); };
    settle_storage(arguments[i], nullptr);
    for_each_leaf(arguments[i], [&](const c10::IValue& leaf) {
      if (!leaf.isTensor() || settle_tensor(leaf.toTensor(), is_written, nullptr)) return;
      // libtorch drops what a callback throws, so the tensor is made to fail the op.
      leaf.toTensor()
          .unsafeGetTensorImpl()
          ->release_storage_and_set_meta_custom_data_ptr_error_msg_(PendingStorage::kLost);
    });
  }
  return nullptr;
}

}  // namespace

std::shared_ptr<void> watch_other_threads() {
  static std::mutex mutex;
  // Never destroyed: other threads can defer ops while the process exits.
  static auto* shared = new std::weak_ptr<void>;
  const std::lock_guard lock(mutex);
  if (std::shared_ptr<void> live = shared->lock()) return live;
  const at::CallbackHandle callback = at::addGlobalCallback(
      at::RecordFunctionCallback(before_op).needsInputs(true).scopes({at::RecordScope::FUNCTION}));
  std::shared_ptr<void> made(shared, [callback](void*) { at::removeCallback(callback); });
  *shared = made;
  return made;
}

Unwatched::Unwatched(bool is_unwatched)
    : was_unwatched_(std::exchange(is_thread_unwatched, is_unwatched)) {}

Unwatched::~Unwatched() { is_thread_unwatched = was_unwatched_; }

void settle(const Tensor& t, bool is_written, const Queue* own) {
  TORCH_CHECK(settle_tensor(t, [=] { return is_written; }, own), PendingStorage::kLost);
}

void settle(const Invocation& call, const Queue* own) {
  for (const Operand& operand : call.operands()) settle(*operand.tensor, operand.is_written, own);
  if (call.op.kind != OpTraits::Kind::kUnknown) return;
  for (const c10::IValue& value : call.arguments) {
    TORCH_CHECK(settle_storage(value, own), PendingStorage::kLost);
  }
}

void settle_stream(c10::Device device, const Queue* own) {
  if (!has_second_stream || !device.is_cuda()) return;
  if (const auto stream = current_stream_of(device))
    Queue::flush_all({Reason::kOtherThread}, stream, own);
}

void note_second_stream() {
  if (!has_second_stream.exchange(true)) Queue::flush_all({Reason::kStream, "Stream::new"});
}

}  // namespace tchk::deferred
