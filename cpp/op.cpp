#include "cpp/op.h"

#include <ATen/Context.h>
#include <c10/core/GradMode.h>
#include <c10/util/safe_numerics.h>
#include <torch/headeronly/version.h>

#include <atomic>

#include "cpp/runtime.h"

namespace tchk {
namespace {

thread_local Tally thread_calls = {};
std::atomic<uint64_t> process_kernel_calls = 0;
std::atomic<uint64_t> process_fallbacks = 0;

}  // namespace

ObservedOp::ObservedOp(const char* name, TensorPtrs operands) {
  if (!record_.isActive()) return;
  std::vector<c10::IValue> inputs;
  if (record_.needsInputs()) {
    for (const Tensor* operand : operands) inputs.emplace_back(*operand);
  }
  const std::string qualified = std::string("tch_kernels::") + name;
  record_.before(std::string_view(qualified), &inputs);
}

OpScope::OpScope(const char* name, TensorPtrs operands) : ObservedOp(name, operands) {
  for (const Tensor* operand : operands) keep_for_current_stream(*operand);
}

void keep_for_current_stream(const Tensor& t) {
  if (t.defined() && t.is_cuda() && t.has_storage()) runtime::keep_for_stream(t, t.device());
}

bool tally(bool ran_kernel) {
  ++(ran_kernel ? thread_calls.kernel_calls : thread_calls.fallbacks);
  (ran_kernel ? process_kernel_calls : process_fallbacks).fetch_add(1, std::memory_order_relaxed);
  return ran_kernel;
}

Tally thread_tally() { return thread_calls; }
Tally process_tally() { return {process_kernel_calls.load(), process_fallbacks.load()}; }

bool autograd_would_record(const Tensor& t) {
  return (t.requires_grad() && c10::GradMode::is_enabled()) || t._fw_grad(/*level=*/0).defined();
}

bool is_ordinary(const Tensor& t) {
  const auto features = t.key_set() - c10::autograd_dispatch_keyset_with_ADInplaceOrView -
                        c10::autocast_dispatch_keyset;
  return features.highestFunctionalityKey() == c10::DispatchKey::Dense;
}

bool can_skip_dispatcher(TensorPtrs operands) {
  const auto modes = c10::impl::tls_local_dispatch_key_set().included_ - c10::default_included_set;
  return modes.highestFunctionalityKey() == c10::DispatchKey::Undefined &&
         std::all_of(operands.begin(), operands.end(),
                     [](const Tensor* t) { return is_ordinary(*t) && !autograd_would_record(*t); });
}

void bump_version(const Tensor& t) { t.unsafeGetTensorImpl()->bump_version(); }

at::Scalar to_scalar(const ScalarArg& value) {
  switch (value.kind) {
    case ScalarKind::Bool:
      return value.integer != 0;
    case ScalarKind::Integer:
      return value.integer;
    default:
      return value.real;
  }
}

c10::Device to_device(int64_t code) {
  if (code == -1) return at::kCPU;
  const int64_t gpus = at::hasCUDA() ? at::detail::getCUDAHooks().deviceCount() : 0;
  if (code >= gpus) {
    fail(Fault::kCudaUnavailable, "`device` is Cuda(", code, "), but libtorch sees ", gpus,
         " CUDA device(s); tch_kernels::diagnose() says more");
  }
  return {at::kCUDA, static_cast<c10::DeviceIndex>(code)};
}

at::TensorOptions to_options(const OptionsArg& options) {
  return at::TensorOptions(static_cast<at::ScalarType>(options.kind))
      .device(to_device(options.device));
}

at::IntArrayRef to_sizes(SizeArg size, at::ScalarType dtype) {
  const at::IntArrayRef sizes(size.data(), size.size());
  int64_t bytes = static_cast<int64_t>(c10::elementSize(dtype));
  for (const int64_t length : sizes) {
    if (length < 0) invalid("`size` must have no negative length, but is ", sizes);
    if (c10::mul_overflows(bytes, length, &bytes)) {
      invalid("`size` must come to under 2^63 bytes, but is ", sizes);
    }
  }
  return sizes;
}

c10::SmallVector<const Tensor*, 16> to_pointers(TensorsArg ts) {
  c10::SmallVector<const Tensor*, 16> pointers;
  for (const TensorArg& t : ts) pointers.push_back(&t.tensor);
  return pointers;
}

int32_t kind_code(const Tensor& t) { return static_cast<int32_t>(t.scalar_type()); }

rust::String libtorch_version() { return TORCH_VERSION; }

}  // namespace tchk
