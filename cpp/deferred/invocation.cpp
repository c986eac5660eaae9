#include "cpp/deferred/invocation.h"

#include <c10/core/impl/DeviceGuardImplInterface.h>

#include <atomic>
#include <cstring>

#include "cpp/core/dispatcher.h"
#include "cpp/deferred/pending.h"
#include "cpp/runtime/observer.h"

namespace tchk::deferred {
namespace {

std::atomic<c10::DeviceType> device_type_in_use = at::kCUDA;

// Each value in a key starts with one, so that no two lists of arguments give the same words.
enum Tag : uint64_t {
  kNone,
  kInt,
  kReal,
  kComplex,
  kBool,
  kText,
  kDevice,
  kList,
  kNumber,
  kOperand
};

uint64_t bits_of(double value) {
  uint64_t bits;
  std::memcpy(&bits, &value, sizeof(bits));
  return bits;
}

void append_bytes(Key& key, uint64_t head, const void* data, size_t bytes) {
  key.push_back(head | bytes << 32);
  const size_t start = key.size();
  key.resize(start + (bytes + 7) / 8);
  if (bytes > 0) std::memcpy(&key[start], data, bytes);
}

// A scalar that aten has put in a tensor, to call the op's other overload.
bool is_wrapped(const Tensor& t) { return t.unsafeGetTensorImpl()->is_wrapped_number(); }

bool is_wrapped_on_host(const Tensor& t) {
  return is_wrapped(t) && t.is_cpu() && !PendingStorage::of(*t.storage().unsafeGetStorageImpl());
}

// Memory that libtorch does not own, as from `from_blob`, may be gone once the call has returned.
bool is_usual(const Tensor& t) {
  return store_their_values({&t}) && t.has_storage() && t.storage().resizable() && !is_wrapped(t);
}

}  // namespace

c10::DeviceType deferred_device_type() {
  return device_type_in_use.load(std::memory_order_relaxed);
}

void set_deferred_device_type(c10::DeviceType type) { device_type_in_use = type; }

std::optional<c10::Stream> current_stream_of(c10::Device device) {
  const auto* backend = c10::impl::getDeviceGuardImpl(device.type());
  if (device.index() >= backend->deviceCount()) return std::nullopt;
  return backend->getStream(device.is_cpu() || device.has_index() ? device : backend->getDevice());
}

Invocation::Invocation(const OpTraits& traits, Arguments values) : op(traits), arguments(values) {
  for (uint32_t i = 0; i < arguments.size(); ++i) {
    const c10::IValue& value = arguments[i];
    if (value.isTensor()) {
      note(value.toTensor(), {i, Position::kWhole});
    } else if (value.isDevice()) {
      note(value.toDevice());
    } else if (value.isPtrType()) {
      int32_t element = 0;
      for_each_leaf(value, [&](const c10::IValue& leaf) {
        if (leaf.isTensor()) note(leaf.toTensor(), {i, element});
        ++element;
      });
    }
  }
}

void Invocation::note(c10::Device device) {
  if (device.type() != deferred_device_type()) {
    crosses_ = true;
  } else if (!device_) {
    device_ = device;
  } else if (device != *device_) {
    has_two_devices_ = true;
  }
}

void Invocation::note(const Tensor& t, Position position) {
  if (!t.defined() || is_wrapped_on_host(t)) return;
  const bool is_written = op.writes(position.argument, arguments);
  if (t.device().type() != deferred_device_type()) {
    crosses_ |= !op.takes_cpu_numbers || is_written || t.dim() > 0 || !is_cpu_number(t) ||
                !store_their_values({&t});
    return;
  }
  note(t.device());
  operands_.push_back({&t, position, is_written});
  writes_any_ |= is_written;
  // Indexing by a mask counts it on the host.
  crosses_ |= position.element != Position::kWhole &&
              (t.scalar_type() == at::kBool || t.scalar_type() == at::kByte) &&
              !arguments[position.argument].isTensorList();
}

std::optional<Reason> Invocation::objection() const {
  if (waits()) return Reason::kWait;
  if (op.draws(arguments)) return Reason::kRandom;
  if (op.kind != OpTraits::Kind::kDeferrable || has_two_devices_) return Reason::kUnsupported;
  return std::nullopt;
}

bool Invocation::append_to(Key& key) const {
  size_t operand = 0;
  return std::all_of(arguments.begin(), arguments.end(),
                     [&](const c10::IValue& value) { return append_to(key, value, operand); });
}

bool Invocation::append_to(Key& key, const c10::IValue& value, size_t& operand) const {
  const auto add = [&](auto... words) { (key.push_back(static_cast<uint64_t>(words)), ...); };
  if (value.isNone() || (value.isTensor() && !value.toTensor().defined())) {
    add(kNone);
  } else if (value.isTensor()) {
    const Tensor& t = value.toTensor();
    if (operand < operands_.size() && operands_[operand].tensor == &t) {
      if (!is_usual(t)) return false;
      append_operand(key, operand++);
    } else {
      const uint64_t head = kNumber | static_cast<int>(t.scalar_type()) << 8 | is_wrapped(t) << 16;
      append_bytes(key, head, t.const_data_ptr(), t.element_size());
    }
  } else if (value.isInt()) {
    add(kInt, value.toInt());
  } else if (value.isDouble()) {
    add(kReal, bits_of(value.toDouble()));
  } else if (value.isBool()) {
    add(kBool | value.toBool() << 8);
  } else if (value.isList()) {
    const auto elements = value.toListRef();
    add(kList | elements.size() << 8);
    return std::all_of(elements.begin(), elements.end(),
                       [&](const c10::IValue& each) { return append_to(key, each, operand); });
  } else if (value.isDevice()) {
    add(kDevice, value.toDevice().index());
  } else if (value.isString()) {
    append_bytes(key, kText, value.toStringRef().data(), value.toStringRef().size());
  } else if (value.isComplexDouble()) {
    add(kComplex, bits_of(value.toComplexDouble().real()), bits_of(value.toComplexDouble().imag()));
  } else {
    return false;
  }
  return true;
}

void Invocation::append_operand(Key& key, size_t operand) const {
  const Tensor& t = *operands_[operand].tensor;
  const auto offset_of = [](const Tensor& of) { return of.storage_offset() * of.element_size(); };
  // Some ops refuse what is not aligned to 16 bytes.
  key.push_back(kOperand | static_cast<int>(t.scalar_type()) << 8 | offset_of(t) % 16 << 16 |
                t.dim() << 24);
  for (const at::IntArrayRef numbers : {t.sizes(), t.strides()}) {
    key.append(numbers.begin(), numbers.end());
  }
  if (!writes_any_) return;
  // They also refuse a target that overlaps another operand in certain ways.
  for (size_t earlier = 0; earlier < operand; ++earlier) {
    const Tensor& other = *operands_[earlier].tensor;
    if (storage_of(other) != storage_of(t)) continue;
    key.push_back(2 + 2 * earlier + other.is_same(t));
    return key.push_back(offset_of(t) - offset_of(other));
  }
  key.push_back(0);
}

}  // namespace tchk::deferred
