#include "cpp/deferred/plan.h"

#include "cpp/compat.h"

namespace tchk::deferred {
namespace {

void note_write(Buffer& buffer, Extent extent, bool is_filled) {
  const Extent& so_far = buffer.written;
  const bool is_apart = extent.end < so_far.begin || extent.begin > so_far.end;
  const bool is_within = extent.begin >= so_far.begin && extent.end <= so_far.end;
  // A temporary, as opposed to a tensor that the program has made for good.
  const bool is_from_plan = PendingStorage::of(*buffer.storage.unsafeGetStorageImpl());
  buffer.must_stay |=
      !is_from_plan || (!is_filled && !is_within) || (is_apart && !so_far.is_empty());
  buffer.written.include(extent);
}

}  // namespace

uint32_t Plan::buffer_of(const c10::Storage& storage, const Producer& producer) {
  const PendingStorage* pending = PendingStorage::of(*storage.unsafeGetStorageImpl());
  if (pending && pending->producer() == &producer) return pending->buffer();
  const auto [found, is_new] = inputs_.emplace(storage.unsafeGetStorageImpl(), buffers.size());
  if (is_new) buffers.emplace_back().storage = storage;
  return found->second;
}

c10::SmallVector<c10::IValue, 4> Plan::append(
    const Signature& signature, c10::ArrayRef<Operand> operands, Producer& producer,
    c10::function_ref<void(const c10::StorageImpl*, bool)> on_input) {
  const auto node = static_cast<uint32_t>(nodes.size());
  const auto first_operand = static_cast<uint32_t>(views.size());
  for (size_t i = 0; i < operands.size(); ++i) {
    const Tensor& t = *operands[i].tensor;
    const TensorType& type = signature.parameters[i].type;
    const int64_t offset = type.span > 0 ? t.storage_offset() * t.element_size() : 0;
    Buffer& buffer =
        buffers[views.emplace_back(View{buffer_of(t.storage(), producer), offset}).buffer];
    buffer.last_use = node;
    if (!buffer.is_input()) continue;
    on_input(storage_of(t), operands[i].is_written);
    if (type.span == 0) continue;
    buffer.touched.include({offset, offset + type.span});
    if (operands[i].is_written)
      note_write(buffer, {offset, offset + type.span}, type.is_dense && signature.op.overwrites);
  }
  nodes.push_back({&signature, first_operand, static_cast<uint32_t>(buffers.size())});
  work += signature.work;

  c10::SmallVector<c10::IValue, 4> results;
  for (const Signature::Result& result : signature.results) {
    if (const auto* at = std::get_if<Signature::MadeAt>(&result)) {
      const Signature::Made& made = signature.made[at->made];
      c10::Storage storage(c10::make_intrusive<PendingStorage>(made.storage_bytes, stream.device(),
                                                               producer, buffers.size()));
      Buffer& buffer = buffers.emplace_back();
      buffer.pending = storage.getWeakStorageImpl();
      buffer.touched = {0, static_cast<int64_t>(made.storage_bytes)};
      buffer.last_use = node;
      Tensor t = made.type.view(std::move(storage), made.offset);
      if (made.version > 0) t.unsafeGetTensorImpl()->set_version_counter(made.version);
      results.emplace_back(std::move(t));
    } else if (const auto* target = std::get_if<Signature::OperandAt>(&result)) {
      results.emplace_back(*operands[target->operand].tensor);
    } else {
      results.push_back(std::get<c10::IValue>(result));
    }
  }
  return results;
}

const Buffer* Plan::find_input(const c10::StorageImpl* storage) const {
  const auto found = inputs_.find(storage);
  return found == inputs_.end() ? nullptr : &buffers[found->second];
}

void Plan::seal() {
  for (Buffer& buffer : buffers) {
    if (!buffer.is_input()) buffer.storage = c10::Storage(buffer.pending->lock());
  }
  for (Buffer& buffer : buffers) {
    if (!buffer.is_input()) continue;
    // Asking to write resolves copy-on-write, and so may move the storage.
    const void* base =
        buffer.written.is_empty() ? buffer.storage.data() : buffer.storage.mutable_data();
    buffer.base = static_cast<const char*>(base);
  }
}

Key Plan::key() const {
  const auto [matmuls, convolutions] = compat::float32_precisions();
  Key key = {static_cast<uint64_t>(stream.id()), static_cast<uint64_t>(matmuls),
             static_cast<uint64_t>(convolutions), nodes.size()};
  key.reserve(key.size() + nodes.size() + 2 * views.size() + buffers.size());
  for (const Node& node : nodes) key.push_back(node.signature->id);
  for (const View& view : views) {
    key.push_back(view.buffer);
    key.push_back(view.offset - buffers[view.buffer].touched.begin);
  }
  for (const Buffer& buffer : buffers) {
    const uint64_t alignment = reinterpret_cast<uintptr_t>(buffer.address()) % kAlignment;
    key.push_back(buffer.is_input() ? 2 * alignment + buffer.must_stay
                                    : 2 * kAlignment + static_cast<bool>(buffer.storage));
  }
  return key;
}

void Plan::clear() {
  nodes.clear();
  views.clear();
  buffers.clear();
  inputs_.clear();
  work = 0;
}

}  // namespace tchk::deferred
