//! What libtorch's GPU allocator holds, and what the device has left.

use tch::Device;

use crate::bridge::{device_code, ffi};
use crate::error::{InOp, Result};
use crate::runtime::watcher;

/// The bytes that tensors and scratch now take on a CUDA device. Cached free blocks do not count.
pub fn allocated(device: Device) -> Result<u64> {
    const OP: &str = "memory::allocated";
    ffi::allocated_bytes(device_code(OP, device)?).in_op(OP)
}

/// The bytes that libtorch has taken from a CUDA device: what is [`allocated`], its cache of free
/// blocks, and the memory in which a [`Graph`](crate::Graph) keeps its temporaries.
pub fn reserved(device: Device) -> Result<u64> {
    const OP: &str = "memory::reserved";
    ffi::reserved_bytes(device_code(OP, device)?).in_op(OP)
}

/// The bytes of a CUDA device that no process has taken.
pub fn free(device: Device) -> Result<u64> {
    const OP: &str = "memory::free";
    ffi::free_bytes(device_code(OP, device)?).in_op(OP)
}

/// The most that [`allocated`] has been since the start, or since [`reset_peak`].
pub fn peak(device: Device) -> Result<u64> {
    const OP: &str = "memory::peak";
    ffi::peak_bytes(device_code(OP, device)?).in_op(OP)
}

/// Lowers [`peak`] to what is allocated now.
pub fn reset_peak(device: Device) -> Result<()> {
    const OP: &str = "memory::reset_peak";
    ffi::reset_peak(device_code(OP, device)?).in_op(OP)
}

/// Gives libtorch's cached free blocks, GPU and pinned, back to the system.
///
/// It also frees the graphs that [`fuse`](crate::fuse()) and [`Graphed`](crate::Graphed) have made, on
/// all threads, and the graphs and [pinned](crate::pin_) tensors that were dropped while a GPU was
/// busy.
///
/// Waits for the GPUs. While any thread captures a graph, it takes effect when that capture ends.
pub fn empty_cache() {
    watcher::wait_for_drops();
    ffi::empty_cache();
}
