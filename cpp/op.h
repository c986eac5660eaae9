// What every op does around its work: profiling, counting, and converting the bridge's types.
#pragma once

#include <ATen/record_function.h>

#include "cpp/bridge.h"
#include "tch-kernels/src/bridge.rs.h"

namespace tchk {

using TensorPtrs = c10::ArrayRef<const Tensor*>;

// Shows an op to libtorch's profiler, and its operands to a graph that is being captured.
class ObservedOp {
 public:
  ObservedOp(const char* name, TensorPtrs operands);

 private:
  at::RecordFunction record_{at::RecordScope::FUNCTION};
};

// Opens a call from Rust. Unlike aten's ops and our overrides of them, such a call also keeps its
// GPU operands from being reused before the current stream is done with them.
class OpScope : ObservedOp {
 public:
  OpScope(const char* name, TensorPtrs operands);
};

// That care, for an operand that the OpScope was not given. `t` need not be valid.
void keep_for_current_stream(const Tensor& t);

// Counts a call as run by our kernels or left to aten, and passes the answer on.
bool tally(bool ran_kernel);

// Whether `t` is dense and stores its values as they read: no lazy sign, no wrapper, no names.
bool is_ordinary(const Tensor& t);
// Whether calling a kernel directly loses nothing that the dispatcher would do for these
// operands: they are ordinary, and neither autograd nor a tracer is recording.
bool can_skip_dispatcher(TensorPtrs operands);
bool autograd_would_record(const Tensor& t);
// The dispatcher does this for the target of an in-place op.
void bump_version(const Tensor& t);

at::Scalar to_scalar(const ScalarArg& value);
// -1 is the CPU. Throws if there is no such device.
c10::Device to_device(int64_t code);
at::TensorOptions to_options(const OptionsArg& options);
at::IntArrayRef to_sizes(SizeArg size, at::ScalarType dtype);
c10::SmallVector<const Tensor*, 16> to_pointers(TensorsArg ts);

inline BoxedTensor boxed(Tensor t) { return std::make_unique<Tensor>(std::move(t)); }
inline BoxedTensors boxed(std::vector<Tensor> ts) {
  return std::make_unique<std::vector<Tensor>>(std::move(ts));
}

}  // namespace tchk
