#include "cpp/deferred/parts.h"

#include "cpp/compat.h"
#include "cpp/deferred/device.h"

namespace tchk::deferred {
namespace {

constexpr size_t kArguments = 8, kInput = 1, kMean = 3, kResults = 3;
// As in src/fusion/columns.rs.
constexpr int64_t kMinRows = 2048, kMaxRows = 65536, kMaxLength = 1024;

}  // namespace

bool has_parts(const OpTraits& op, const torch::jit::Stack& stack) {
  if (TCHK_LIBTORCH != 211 || op.arity != kArguments ||
      op.name != std::string_view("aten::native_layer_norm_backward"))
    return false;
  const c10::List<bool> is_wanted = stack.back().toBoolList();
  const Tensor& mean = torch::jit::peek(stack, kMean, kArguments).toTensor();
  const Tensor& input = torch::jit::peek(stack, kInput, kArguments).toTensor();
  return is_wanted.size() == kResults && is_wanted[0] && is_wanted[1] &&
         mean.device().type() == deferred_device_type && mean.numel() >= kMinRows &&
         mean.numel() <= kMaxRows && input.numel() <= kMaxLength * mean.numel();
}

void run_in_parts(torch::jit::Stack& stack, c10::function_ref<void(torch::jit::Stack&)> run) {
  torch::jit::Stack for_input(stack.end() - kArguments, stack.end());
  for_input.back() = c10::List<bool>({true, false, false});
  stack.back() = c10::List<bool>({false, true, stack.back().toBoolList().get(2)});
  run(for_input);
  run(stack);
  torch::jit::peek(stack, 0, kResults) = std::move(for_input.front());
}

}  // namespace tchk::deferred
