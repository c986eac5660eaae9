// The checks behind HostTensor, which owns a pinned tensor and the order of the work on it.
#pragma once

#include "cpp/runtime/stream.h"

namespace tchk {

// Throws unless work on `host` can be queued safely, and pins it again if its storage has moved.
void prepare_to_queue(const Tensor& host);

// Where to queue a copy whose operands are on `operands`. One between host tensors joins the GPU
// work before it, if there is any, so as not to wait for it.
c10::Device queue_device(c10::Device operands, const EventPtr& after);

// `last` ends the work on `host`. Waits for it only if the memory is borrowed.
void prepare_to_drop(const Tensor& host, const EventPtr& last);

// The elements of `host`, if Rust can read them as a slice of `dtype`.
const uint8_t* lend_elements(const Tensor& host, at::ScalarType dtype);
// The same, for Rust to write.
uint8_t* lend_elements_to_write(const Tensor& host, at::ScalarType dtype);

}  // namespace tchk
