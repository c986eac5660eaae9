// One call of an op, as the dispatcher's hook gets it.
#pragma once

#include <c10/core/Stream.h>

#include "cpp/deferred/key.h"
#include "cpp/deferred/reason.h"
#include "cpp/runtime/tensor.h"
#include "cpp/runtime/traits.h"

namespace tchk::deferred {

// Ops are deferred on GPUs. Tests can choose the CPU instead, where there are no graphs.
c10::DeviceType deferred_device_type();
void set_deferred_device_type(c10::DeviceType type);

// Empty for a device that does not exist, which is for aten to report.
std::optional<c10::Stream> current_stream_of(c10::Device device);

// Where a tensor stands among an op's arguments.
struct Position {
  static constexpr int32_t kWhole = -1;

  uint32_t argument;
  // Its place in the argument, if that is a list.
  int32_t element;
};

// A tensor argument on the deferred device.
struct Operand {
  const Tensor* tensor;
  Position position;
  bool is_written;
};

class Invocation {
 public:
  // `arguments` have to outlive it.
  Invocation(const OpTraits& op, Arguments arguments);

  const OpTraits& op;
  const Arguments arguments;

  // Empty if the op has nothing to do with the deferred device. A factory's may have no index.
  std::optional<c10::Device> device() const { return device_; }
  c10::ArrayRef<Operand> operands() const { return operands_; }
  // Whether values cross between the device and the host.
  bool waits() const { return device_ && (op.kind == OpTraits::Kind::kWait || crosses_); }
  // Why it cannot be deferred, whatever an earlier call has shown.
  std::optional<Reason> objection() const;

  // Describes all that can change the op's results but the operands' elements. False if some
  // argument defies that, or is an unusual tensor.
  bool append_to(Key& key) const;

 private:
  void note(const Tensor& t, Position position);
  void note(c10::Device device);
  bool append_to(Key& key, const c10::IValue& value, size_t& operand) const;
  void append_operand(Key& key, size_t operand) const;

  c10::SmallVector<Operand, 8> operands_;
  std::optional<c10::Device> device_;
  bool crosses_ = false;
  bool has_two_devices_ = false;
  bool writes_any_ = false;
};

}  // namespace tchk::deferred
