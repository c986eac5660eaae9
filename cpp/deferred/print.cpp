// A plan in words, for people.
#include <c10/util/strides.h>

#include <sstream>

#include "cpp/deferred/plan.h"

namespace tchk::deferred {
namespace {

class Printer {
 public:
  explicit Printer(const Plan& plan) : plan_(plan), versions_(plan.buffers.size()) {}

  std::string print() {
    for (size_t b = 0; b < plan_.buffers.size(); ++b) {
      const Buffer& buffer = plan_.buffers[b];
      if (buffer.is_input())
        out_ << "%" << b << " = input of " << buffer.storage.nbytes() << " B\n";
    }
    for (const Node& node : plan_.nodes) print(node);
    return out_.str();
  }

 private:
  void print(const Node& node) {
    const Signature& signature = *node.signature;
    const char* separator = "";
    for (size_t i = 0; i < signature.made.size(); ++i) {
      out_ << std::exchange(separator, ", ");
      print({static_cast<uint32_t>(node.first_made + i), signature.made[i].offset},
            signature.made[i].type);
    }
    std::vector<uint32_t> written;
    for (size_t i = 0; i < signature.parameters.size(); ++i) {
      if (!signature.parameters[i].is_written) continue;
      const uint32_t buffer = written.emplace_back(plan_.views[node.first_operand + i].buffer);
      out_ << std::exchange(separator, ", ") << "%" << buffer << "." << versions_[buffer] + 1;
    }
    out_ << " = " << signature.op.full_name << "(";
    size_t operand = 0;
    for (uint32_t i = 0; i < signature.arguments.size(); ++i) {
      out_ << (i > 0 ? ", " : "");
      print(node, signature.arguments[i], {i, Position::kWhole}, operand);
    }
    out_ << ")\n";
    for (const uint32_t buffer : written) ++versions_[buffer];
  }

  void print(const Node& node, const c10::IValue& value, Position position, size_t& operand) {
    const auto& parameters = node.signature->parameters;
    if (operand < parameters.size() && parameters[operand].position.argument == position.argument &&
        parameters[operand].position.element == position.element) {
      print(plan_.views[node.first_operand + operand], parameters[operand].type);
      ++operand;
    } else if (value.isList()) {
      out_ << "[";
      int32_t element = 0;
      for (const c10::IValue& each : value.toListRef()) {
        out_ << (element > 0 ? ", " : "");
        print(node, each, {position.argument, element++}, operand);
      }
      out_ << "]";
    } else if (value.isTensor()) {
      out_ << (value.toTensor().defined() ? c10::IValue(value.toTensor().item()) : c10::IValue());
    } else {
      out_ << value;
    }
  }

  // `%3.1: Float[2, 4]` is buffer 3 after its first write.
  void print(View view, const TensorType& type) {
    out_ << "%" << view.buffer;
    if (versions_[view.buffer] > 0) out_ << "." << versions_[view.buffer];
    out_ << ": " << type.dtype << at::IntArrayRef(type.sizes);
    if (type.strides != c10::contiguous_strides(type.sizes)) {
      out_ << " by " << at::IntArrayRef(type.strides);
    }
    if (view.offset != 0) out_ << " at " << view.offset << " B";
  }

  const Plan& plan_;
  std::vector<uint32_t> versions_;
  std::ostringstream out_;
};

}  // namespace

std::string Plan::to_string() const { return Printer(*this).print(); }

}  // namespace tchk::deferred
