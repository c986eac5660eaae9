// Keeps recurrent layers out of f16 under bf16 autocast. libtorch casts cuDNN's to f16 whatever the
// autocast dtype is, and their gradients then underflow. No other op is treated so.
#include <torch/library.h>

#include "cpp/runtime/autocast.h"
#include "cpp/runtime/tensor.h"
#include "cpp/runtime/warnings.h"

namespace tchk {
namespace {

constexpr auto kAutocastKey = c10::DispatchKey::AutocastCUDA;

Tensor widened(const Tensor& t) {
  const bool is_narrow = t.defined() && c10::isReducedFloatingType(t.scalar_type());
  return is_narrow ? t.to(at::kFloat) : t;
}

// In f32, as autocast runs losses and norms. cuDNN takes bf16 only in some versions.
void run_layer(const c10::OperatorHandle& op, c10::DispatchKeySet keys, torch::jit::Stack* stack) {
  if (at::autocast::get_autocast_dtype(at::kCUDA) != at::kBFloat16) {
    return op.redispatchBoxed(keys.remove(kAutocastKey), stack);
  }
  const c10::impl::ExcludeDispatchKeyGuard uncast(kAutocastKey);
  for (auto at = stack->end() - op.schema().arguments().size(); at != stack->end(); ++at) {
    if (at->isTensor()) *at = widened(at->toTensor());
    if (!at->isTensorList()) continue;
    std::vector<Tensor> list = at->toTensorVector();
    for (Tensor& t : list) t = widened(t);
    *at = list;
  }
  // cuDNN would warn in each call that the widened weights are not in one block.
  const SilencedWarnings silenced;
  op.callBoxed(stack);
}

TORCH_LIBRARY_IMPL(aten, AutocastCUDA, library) {
  // libtorch warns about a kernel that replaces another.
  const SilencedWarnings silenced;
  for (const char* op : {"lstm.input", "lstm.data", "gru.input", "gru.data", "rnn_tanh.input",
                         "rnn_tanh.data", "rnn_relu.input", "rnn_relu.data"}) {
    library.impl(op, torch::CppFunction::makeFromBoxedFunction<&run_layer>());
  }
}

}  // namespace
}  // namespace tchk
