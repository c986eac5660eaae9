// Converts between the bridge's types and those of the layers below.
#pragma once

#include "cpp/bridge/bridge.h"
#include "cpp/core/launch.h"
#include "tch-kernels/src/bridge/declarations.rs.h"

namespace tchk::bridge {

at::Scalar to_scalar(const ScalarArg& value);
// -1 is the CPU. Throws if there is no such device.
c10::Device device_of(int64_t code);
at::TensorOptions to_options(const OptionsArg& options);
inline at::IntArrayRef to_ints(SizeArg ints) { return {ints.data(), ints.size()}; }
at::IntArrayRef to_sizes(SizeArg size, at::ScalarType dtype);
c10::SmallVector<const Tensor*, 16> to_pointers(TensorsArg ts);

inline BoxedTensor boxed(Tensor t) { return std::make_unique<Tensor>(std::move(t)); }
inline BoxedTensors boxed(std::vector<Tensor> ts) {
  return std::make_unique<std::vector<Tensor>>(std::move(ts));
}
inline Queued queued(Pending pending) {
  return {std::move(pending.event), boxed(std::move(pending.tensors))};
}

// No std::string may reach cxx's own C++, whose ABI for strings need not be libtorch's.
inline rust::String to_rust(std::string_view text) {
  return rust::String::lossy(text.data(), text.size());
}

}  // namespace tchk::bridge
