// Pinning host memory, and the copies that are under way in it.
#pragma once

#include "cpp/runtime/stream.h"

namespace tchk::runtime {

// Host memory that is all zeros, and fit to be pinned.
c10::DataPtr allocate_zeros(size_t bytes);
// Where the GPU sees a host tensor's first element, or null unless its whole storage is pinned
// and writable.
void* mapped_address(const Tensor& host);
// Whether a host storage was made over memory that it does not free, as by `from_blob`.
bool is_borrowed(const c10::Storage& storage);
// Pins a host tensor's storage until it is freed, if it is not pinned already.
void pin(const Tensor& host);
// Spares the thread that frees a storage the unpinning, even if the GPUs are idle then.
void unpin_in_background(const c10::Storage& storage);
// aten has just queued a non-blocking copy to or from `host`, on the device's current stream.
void note_stock_copy(const Tensor& host, c10::Device device);
// The end of `last`, which may be null, and of all such copies of the storage of `host`.
EventPtr after_stock_copies(const Tensor& host, const EventPtr& last);

}  // namespace tchk::runtime
