#include "cpp/runtime/traits.h"

#include <algorithm>
#include <functional>
#include <mutex>
#include <unordered_map>

#include "cpp/compat.h"
#include "cpp/runtime/known_ops.h"

namespace tchk {
namespace {

using Kind = OpTraits::Kind;

template <class Names>
bool is_among(const Names& names, std::string_view name) {
  return std::find(std::begin(names), std::end(names), name) != std::end(names);
}

bool is_composite(const c10::OperatorHandle& op) {
  return op.hasKernelForDispatchKey(c10::DispatchKey::CompositeImplicitAutograd) &&
         !op.hasKernelForDispatchKey(c10::DispatchKey::CUDA);
}

bool has_out(const c10::OperatorHandle& op) {
  const auto& arguments = op.schema().arguments();
  return std::any_of(arguments.begin(), arguments.end(), std::mem_fn(&c10::Argument::is_out));
}

Kind kind_of(const c10::OperatorHandle& op) {
  const std::string_view stem = OpTraits::stem_of(op.schema().name());
  if (OpTraits::is_view(op.schema().name())) return Kind::kView;
  if (is_composite(op)) return Kind::kComposite;
  // Unlike `copy_`, it reads the whole storage.
  if (op.schema().name() == "aten::copy") return Kind::kUnknown;
  // Some of these resize an `out` tensor and then resize it back.
  if (is_among(kDeferrableOps, stem) && !has_out(op)) return Kind::kDeferrable;
  if (op.hasTag(at::Tag::data_dependent_output) || op.hasTag(at::Tag::dynamic_output_shape)) {
    return Kind::kWait;
  }
  return !stem.empty() && op.hasTag(at::Tag::pointwise) ? Kind::kDeferrable : Kind::kUnknown;
}

std::optional<int> position_of(const c10::OperatorHandle& op, const char* argument) {
  return op.schema().argumentIndexWithName(argument);
}

}  // namespace

const OpTraits& OpTraits::of(const c10::OperatorHandle& op) {
  static std::mutex mutex;
  // Never destroyed: other threads can run ops while the process exits.
  static auto* all = new std::unordered_map<c10::OperatorHandle, OpTraits>;
  const std::lock_guard lock(mutex);
  return all->try_emplace(op, op).first->second;
}

const OpTraits* OpTraits::of(const at::RecordFunction& record) {
  const auto name = record.operator_name();
  const auto op = name ? c10::Dispatcher::singleton().findSchema(*name) : std::nullopt;
  return op ? &of(*op) : nullptr;
}

std::string_view OpTraits::stem_of(std::string_view name) {
  constexpr std::string_view kAten = "aten::";
  if (!compat::starts_with(name, kAten)) return {};
  return name.substr(kAten.size(), name.size() - kAten.size() - (name.back() == '_'));
}

bool OpTraits::is_view(std::string_view name) { return is_among(kViews, stem_of(name)); }

OpTraits::OpTraits(const c10::OperatorHandle& op)
    : handle(op),
      name(op.schema().name()),
      full_name(c10::toString(op.operator_name())),
      name_hash(std::hash<std::string>()(full_name)),
      arity(op.schema().arguments().size()),
      kind(kind_of(op)),
      // `where` uploads such an operand, in the stream's order.
      takes_cpu_numbers((op.hasTag(at::Tag::pointwise) && name != "aten::where") ||
                        position_of(op, "dropout_p")),
      overwrites(op.hasTag(at::Tag::pointwise) || name == "aten::copy_" || name == "aten::fill_" ||
                 name == "aten::zero_"),
      has_layers(position_of(op, "qkv_weight")),
      is_random_(op.hasTag(at::Tag::nondeterministic_seeded) && !is_composite(op)),
      dropout_(position_of(op, "dropout_p")),
      training_(position_of(op, "training")) {
  for (size_t i = 0; kind != Kind::kView && i < std::min<size_t>(arity, 64); ++i) {
    const c10::Argument& declared = op.schema().arguments()[i];
    written_ |= uint64_t{declared.alias_info() && declared.alias_info()->isWrite()} << i;
    statistics_ |= uint64_t{training_ && compat::starts_with(declared.name(), "running_")} << i;
  }
}

bool OpTraits::draws(Arguments arguments) const {
  // Attention's backward ops lack the tag, and draw the same numbers again.
  if (kind == Kind::kDeferrable && dropout_) return arguments[*dropout_].toDouble() != 0;
  return is_random_;
}

}  // namespace tchk
