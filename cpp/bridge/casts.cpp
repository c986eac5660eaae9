#include "cpp/bridge/casts.h"

#include <c10/util/safe_numerics.h>

#include "cpp/compat.h"
#include "cpp/runtime/error.h"

namespace tchk::bridge {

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

c10::Device device_of(int64_t code) {
  if (code == -1) return at::kCPU;
  const int64_t gpus = compat::gpu_count();
  if (code >= gpus) {
    fail(Fault::kCudaUnavailable, "`device` is Cuda(", code, "), but libtorch sees ", gpus,
         " CUDA device(s); tch_kernels::diagnose() says more");
  }
  return {at::kCUDA, static_cast<c10::DeviceIndex>(code)};
}

at::TensorOptions to_options(const OptionsArg& options) {
  return at::TensorOptions(static_cast<at::ScalarType>(options.kind))
      .device(device_of(options.device));
}

at::IntArrayRef to_sizes(SizeArg size, at::ScalarType dtype) {
  const at::IntArrayRef sizes = to_ints(size);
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

}  // namespace tchk::bridge
