#include "cpp/deferred/plan.h"

#include <c10/core/GradMode.h>

#include <map>

#include "cpp/compat.h"
#include "cpp/deferred/limits.h"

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

void Buffer::renumber(uint32_t number) const {
  if (const auto held = is_input() ? nullptr : pending->lock())
    PendingStorage::of(*held)->set_buffer(number);
}

uint32_t Plan::input_for(const c10::Storage& storage) {
  const auto [found, is_new] = inputs_.emplace(storage.unsafeGetStorageImpl(), buffers.size());
  if (is_new) buffers.emplace_back().storage = storage;
  return found->second;
}

void Plan::add_operand(View view, const Signature& signature, size_t operand, OnInput on_input) {
  const Signature::Parameter& parameter = signature.parameters[operand];
  Buffer& buffer = buffers[views.emplace_back(view).buffer];
  if (!buffer.is_input()) return;
  on_input(buffer.storage.unsafeGetStorageImpl(), parameter.is_written);
  const Extent extent = {view.offset, view.offset + parameter.type.span};
  if (extent.is_empty()) return;
  buffer.touched.include(extent);
  if (parameter.is_written)
    note_write(buffer, extent, parameter.type.is_dense && signature.op.overwrites);
}

void Plan::add_node(const Signature& signature, bool may_fuse) {
  nodes.push_back({&signature, static_cast<uint32_t>(views.size() - signature.parameters.size()),
                   static_cast<uint32_t>(buffers.size()), may_fuse});
  work += signature.work;
  fusible_work += may_fuse ? signature.work : 0;
  has_large_op |= signature.work >= limits::kMinWorkOfLargeOp;
  has_unfusible_op |= !may_fuse;
}

c10::SmallVector<c10::IValue, 4> Plan::append(const Signature& signature, bool may_fuse,
                                              c10::ArrayRef<Operand> operands, Producer& producer,
                                              OnInput on_input) {
  // Autograd may save any operand or result of an op that it records.
  const bool may_be_saved = c10::GradMode::is_enabled() &&
                            std::any_of(operands.begin(), operands.end(), [](const Operand& it) {
                              return it.tensor->requires_grad();
                            });
  for (size_t i = 0; i < operands.size(); ++i) {
    const Tensor& t = *operands[i].tensor;
    const PendingStorage* pending = PendingStorage::of(*t.storage().unsafeGetStorageImpl());
    const uint32_t buffer =
        pending && pending->producer() == &producer ? pending->buffer() : input_for(t.storage());
    const int64_t offset =
        signature.parameters[i].type.span > 0 ? t.storage_offset() * t.element_size() : 0;
    add_operand({buffer, offset}, signature, i, on_input);
    buffers[buffer].may_be_saved |= may_be_saved;
  }
  add_node(signature, may_fuse);

  c10::SmallVector<c10::IValue, 4> results;
  for (const Signature::Result& result : signature.results) {
    if (const auto* at = std::get_if<Signature::MadeAt>(&result)) {
      const Signature::Made& made = signature.made[at->made];
      c10::Storage storage(c10::make_intrusive<PendingStorage>(made.storage_bytes, stream.device(),
                                                               producer, buffers.size()));
      Buffer& buffer = buffers.emplace_back();
      buffer.pending = storage.getWeakStorageImpl();
      buffer.touched = {0, static_cast<int64_t>(made.storage_bytes)};
      buffer.may_be_saved = may_be_saved;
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

void Plan::adopt(const Plan& from, c10::ArrayRef<uint32_t> chosen, OnInput on_input) {
  std::map<uint32_t, uint32_t> made;
  for (const uint32_t n : chosen) {
    const Node& node = from.nodes[n];
    for (size_t i = 0; i < node.signature->parameters.size(); ++i) {
      const auto [old, offset] = from.views[node.first_operand + i];
      const uint32_t buffer =
          made.count(old) > 0 ? made[old] : input_for(from.buffers[old].storage);
      add_operand({buffer, offset}, *node.signature, i, on_input);
    }
    add_node(*node.signature, node.may_fuse);
    for (uint32_t old = node.first_made; old < node.first_made + node.signature->made.size();
         ++old) {
      made[old] = buffers.size();
      buffers.push_back(from.buffers[old]);
    }
  }
}

Buffer* Plan::find(c10::StorageImpl& storage, const Producer& producer) {
  const PendingStorage* pending = PendingStorage::of(storage);
  if (pending && pending->producer() == &producer) return &buffers[pending->buffer()];
  return const_cast<Buffer*>(find_input(&storage));
}

const Buffer* Plan::find_input(const c10::StorageImpl* storage) const {
  const auto found = inputs_.find(storage);
  return found == inputs_.end() ? nullptr : &buffers[found->second];
}

void Plan::leave_last_chain() {
  for (auto node = nodes.rbegin(); node != nodes.rend() && node->may_fuse; ++node)
    first_left_ = node->first_made;
}

void Plan::seal(bool may_park) {
  for (Buffer& buffer : buffers) {
    const bool is_large = buffer.bytes() >= limits::kMinBytesToPark;
    if (!buffer.is_input()) {
      buffer.storage = c10::Storage(buffer.pending->lock());
      const Demand held = buffer.was_parked ? Demand::kHeldAgain : Demand::kHeld;
      const bool is_left = static_cast<size_t>(&buffer - buffers.data()) >= first_left_;
      const bool is_needed = buffer.is_needed || (buffer.may_be_saved && !is_left);
      const bool is_parkable = may_park && !is_overdue && is_large && !is_needed;
      buffer.demand = !buffer.storage ? Demand::kNone : is_parkable ? held : Demand::kNeeded;
      continue;
    }
    // Telling small inputs apart by this would only make more plans.
    buffer.demand = is_large && buffer.storage.unique() ? Demand::kNone : Demand::kNeeded;
    // Asking to write resolves copy-on-write, and so may move the storage.
    const void* base =
        buffer.written.is_empty() ? buffer.storage.data() : buffer.storage.mutable_data();
    buffer.base = static_cast<const char*>(base);
  }
}

void Plan::revive(uint32_t b, Producer& producer) {
  Buffer& buffer = buffers[b];
  buffer.storage = c10::Storage(
      c10::make_intrusive<PendingStorage>(buffer.bytes(), stream.device(), producer, b));
  buffer.pending = buffer.storage.getWeakStorageImpl();
}

Key Plan::key() const {
  const auto [matmuls, convolutions] = compat::float32_precisions();
  Key key = {static_cast<uint64_t>(stream.id()), static_cast<uint64_t>(matmuls),
             static_cast<uint64_t>(convolutions), nodes.size()};
  key.reserve(key.size() + nodes.size() + 2 * views.size() + buffers.size());
  for (const Node& node : nodes) key.push_back(2 * node.signature->id + node.may_fuse);
  for (const View& view : views) {
    key.push_back(view.buffer);
    key.push_back(view.offset - buffers[view.buffer].touched.begin);
  }
  // The CPU's allocator aligns to less, which would give the tests new plans at random.
  const uintptr_t most = stream.device().is_cpu() ? kernels::kVectorBytes : kAlignment;
  for (const Buffer& buffer : buffers) {
    const uint64_t alignment = reinterpret_cast<uintptr_t>(buffer.address()) % most;
    const uint64_t place = buffer.is_input() ? 2 * alignment + buffer.must_stay : 2 * kAlignment;
    key.push_back(place << 8 | static_cast<uint64_t>(buffer.demand));
  }
  return key;
}

void Plan::clear() {
  nodes.clear();
  views.clear();
  buffers.clear();
  inputs_.clear();
  work = fusible_work = 0;
  has_large_op = has_unfusible_op = is_overdue = false;
  first_left_ = SIZE_MAX;
}

}  // namespace tchk::deferred
