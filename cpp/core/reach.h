// Which tensors a kernel can take.
#pragma once

#include "cpp/core/outcome.h"

namespace tchk {

// Whether a kernel on `device` can read and write `t` where it lies.
bool is_reachable(const Tensor& t, c10::Device device);
// Whether that is also quicker than staging it, for a call that waits anyway. Each run of a host
// tensor crosses PCIe as a request of its own, and the CPU gathers short ones faster.
bool is_worth_reaching(const Tensor& t, c10::Device device);
// Declines unless the tensors are all on one GPU that we have kernels for, with their elements
// aligned.
Outcome<> share_gpu(TensorPtrs tensors);
// The same for a device alone.
Outcome<> covers_device(c10::Device device);
// Whether `target` can be computed in place from `inputs`, of which any may be null.
Outcome<> covers_update(const Tensor& target, TensorPtrs inputs);

}  // namespace tchk
