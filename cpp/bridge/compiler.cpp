// Hands the compiler, which is Rust, down to the engine.
#include "cpp/deferred/compiler.h"

#include <ATen/ops/_local_scalar_dense_native.h>

#include <iostream>
#include <set>

#include "cpp/bridge/casts.h"
#include "cpp/deferred/matmul_probe.h"
#include "cpp/ops/map/arithmetic.h"
#include "cpp/runtime/compiled.h"

namespace tchk::bridge {
namespace {

using deferred::Plan;
using deferred::Signature;

template <class T, class From>
rust::Vec<T> to_rust_vec(const From& all) {
  rust::Vec<T> copy;
  copy.reserve(all.size());
  for (const auto& each : all) copy.push_back(each);
  return copy;
}

std::vector<uint32_t> from_rust(const rust::Vec<uint32_t>& all) { return {all.begin(), all.end()}; }

LayoutArg layout_arg(const deferred::TensorType& type) {
  return {static_cast<int32_t>(type.dtype), to_rust_vec<int64_t>(type.sizes),
          to_rust_vec<int64_t>(type.strides)};
}

std::optional<at::Scalar> number_in(const c10::IValue& value) {
  if (value.isScalar()) return value.toScalar();
  if (!value.isTensor() || !value.toTensor().defined()) return std::nullopt;
  return at::native::_local_scalar_dense_cpu(value.toTensor());
}

// Empty if it is None.
std::optional<ArgumentArg> argument_arg(const Signature& signature, uint32_t at) {
  const c10::IValue& value = signature.arguments[at];
  ArgumentArg argument = {to_rust(signature.op.handle.schema().arguments()[at].name()),
                          ArgumentKind::Other,
                          {},
                          {},
                          {}};
  for (size_t i = 0; i < signature.parameters.size(); ++i) {
    if (signature.parameters[i].position.argument == at) argument.integers.push_back(i);
  }
  const std::optional<at::Scalar> number = number_in(value);
  if (!argument.integers.empty()) {
    argument.kind = ArgumentKind::Operands;
  } else if (number && !number->isComplex() && number->type() != at::kUInt64) {
    const bool is_tensor = value.isTensor() && !is_wrapped_number(value.toTensor());
    argument.kind = is_tensor ? ArgumentKind::HostTensor : ArgumentKind::Number;
    argument.number = number->isFloatingPoint()
                          ? ScalarArg{ScalarKind::Real, 0, number->toDouble()}
                          : ScalarArg{number->isBoolean() ? ScalarKind::Bool : ScalarKind::Integer,
                                      number->toLong(), 0};
  } else if (value.isIntList()) {
    argument.kind = ArgumentKind::Integers;
    argument.integers = to_rust_vec<int64_t>(value.toIntVector());
  } else if (value.isBoolList()) {
    argument.kind = ArgumentKind::Integers;
    for (const bool truth : value.toBoolList()) argument.integers.push_back(truth);
  } else if (value.isString()) {
    argument.kind = ArgumentKind::Text;
    argument.text = to_rust(value.toStringRef());
  } else if (value.isNone() || (value.isTensor() && !number)) {
    return std::nullopt;
  }
  return argument;
}

// An op that writes several tensors, or none, gets no name.
CallArg call_arg(const Signature& signature) {
  CallArg call = {{}, {}, {}, -1, {}};
  size_t results = !signature.made.empty();
  if (results > 0) call.result = layout_arg(signature.made.front().type);
  for (const Signature::Parameter& parameter : signature.parameters) {
    if (parameter.is_written)
      ++results, call.target = call.operands.size(), call.result = layout_arg(parameter.type);
    call.operands.push_back(layout_arg(parameter.type));
  }
  if (results != 1 || (call.target < 0 && signature.made.front().offset != 0)) return call;

  const std::string_view stem = OpTraits::stem_of(signature.op.name);
  call.name = to_rust(stem);
  for (uint32_t at = 0; at < signature.arguments.size(); ++at) {
    if (auto argument = argument_arg(signature, at)) call.arguments.push_back(std::move(*argument));
  }
  const auto divisor = stem == "div" ? number_in(signature.arguments[1]) : std::nullopt;
  if (const auto reciprocal = divisor ? reciprocal_of(*divisor) : std::nullopt) {
    call.arguments.push_back(
        {"reciprocal", ArgumentKind::Number, {ScalarKind::Real, 0, *reciprocal}, {}, {}});
  }
  return call;
}

struct RustLowered final : deferred::Lowered {
  explicit RustLowered(const Signature& signature) : op(bridge::lower(call_arg(signature))) {
    const LoweredFacts facts = op->facts();
    is_fusible = facts.is_fusible;
    may_hide_fault = facts.may_hide_fault;
    reduces = facts.reduces;
    scatters = facts.scatters;
    multiplies = facts.multiplies;
    indices = facts.indices;
    index_count = facts.index_count;
  }

  rust::Box<bridge::Lowered> op;
};

class RustKernel final : public deferred::Kernel {
 public:
  explicit RustKernel(rust::Box<KernelHandle> handle) : handle_(std::move(handle)) {}

  deferred::KernelState state() const override { return handle_->state(); }
  void note_pass() const override { handle_->note_pass(); }
  void note_fault(const std::string& fault) const override { handle_->note_fault(to_rust(fault)); }
  void note_launch() const override { handle_->note_launch(); }
  void* function() const override { return reinterpret_cast<void*>(handle_->function()); }

 private:
  rust::Box<KernelHandle> handle_;
};

NodeArg node_arg(const Plan& plan, const deferred::Node& node) {
  const Signature& signature = *node.signature;
  NodeArg arg = {*static_cast<const RustLowered&>(*signature.lowered).op,
                 node.may_fuse,
                 {},
                 {},
                 to_rust_vec<uint32_t>(deferred::step_starts(plan, node))};
  for (const Signature::Parameter& parameter : signature.parameters) {
    const auto [buffer, offset] = plan.views[node.first_operand + arg.operands.size()];
    const int64_t begin = offset - plan.buffers[buffer].origin();
    arg.operands.push_back({buffer, begin, begin + parameter.type.span, parameter.is_written});
  }
  for (uint32_t buffer = node.first_made; buffer < node.first_made + signature.made.size();
       ++buffer) {
    arg.made.push_back({buffer, 0, plan.buffers[buffer].touched.end, true});
  }
  return arg;
}

// Only the tests fuse on the CPU, which stands in for an H100.
GpuArg gpu_arg(c10::Device device) {
  const runtime::GpuTraits gpu =
      device.is_cuda() ? runtime::traits_of(device) : runtime::GpuTraits{0, 132, 2048, 227 << 10};
  return {device.index(), static_cast<uint32_t>(gpu.architecture), gpu.multiprocessors,
          gpu.threads_in_multiprocessor, gpu.shared_bytes};
}

std::unique_ptr<deferred::Group> group_of(const GroupArg& arg) {
  return std::make_unique<deferred::Group>(
      deferred::Group{std::make_unique<RustKernel>(arg.kernel->share()),
                      {arg.label.data(), arg.label.size()},
                      from_rust(arg.nodes),
                      from_rust(arg.stored),
                      from_rust(arg.buffers),
                      from_rust(arg.words),
                      arg.blocks,
                      arg.threads,
                      arg.shared_bytes,
                      arg.elements});
}

deferred::Schedule schedule_of(const ScheduleArg& arg, const Plan& plan) {
  deferred::Schedule made;
  std::set<uint32_t> fused_nodes;
  for (const int32_t node : arg.steps) {
    if (node >= 0) {
      made.fused.add(plan, node);
      continue;
    }
    const GroupArg& group = arg.groups[made.groups.size()];
    made.fused.all.push_back({0, made.groups.emplace_back(group_of(group)).get()});
    made.fused.work += group.work;
    fused_nodes.insert(group.nodes.begin(), group.nodes.end());
  }
  made.fused.fused_nodes = fused_nodes.size();
  for (const uint32_t node : arg.unfused) made.unfused.add(plan, node);
  for (const Nodes& set : arg.parked) made.parked.push_back(from_rust(set.nodes));
  return made;
}

class RustCompiler final : public deferred::Compiler {
 public:
  std::unique_ptr<deferred::Lowered> lower(const Signature& signature) const override {
    return std::make_unique<RustLowered>(signature);
  }

  deferred::Schedule schedule(const Plan& plan) const override {
    std::vector<NodeArg> nodes;
    for (const deferred::Node& node : plan.nodes) nodes.push_back(node_arg(plan, node));
    std::vector<BufferArg> buffers;
    for (const deferred::Buffer& buffer : plan.buffers)
      buffers.push_back({buffer.bytes(), buffer.demand});
    ScheduleArg arg =
        bridge::schedule({nodes.data(), nodes.size()}, {buffers.data(), buffers.size()},
                         gpu_arg(plan.stream.device()));
    if (!arg.listing.empty()) std::cerr << plan.to_string() + arg.listing.c_str() << std::endl;
    return schedule_of(arg, plan);
  }
};

const RustCompiler rust_compiler;
[[maybe_unused]] const bool is_compiler_set = (deferred::compiler = &rust_compiler);

}  // namespace

size_t load_kernel(rust::Slice<const uint8_t> cubin, rust::Str name, uint32_t shared_bytes) {
  return reinterpret_cast<size_t>(
      runtime::load_kernel(cubin.data(), {name.data(), name.size()}, shared_bytes));
}

rust::String libtorch_folder() { return to_rust(runtime::libtorch_folder()); }

}  // namespace tchk::bridge
