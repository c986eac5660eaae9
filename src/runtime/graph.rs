//! GPU work that is recorded once and replayed with one launch.

use std::{fmt, mem};

use cxx::{SharedPtr, UniquePtr};
use tch::Device;

use crate::bridge::{device_code, ffi};
use crate::error::{InOp, Result};
use crate::runtime::watcher;

/// A CUDA graph that keeps alive every tensor that its work touches.
///
/// ```no_run
/// # use tch_kernels::{Graph, tch::{Device, Kind, Tensor}};
/// let device = Device::Cuda(0);
/// let mut input = Tensor::zeros([1024], (Kind::Float, device));
/// let (mut graph, found) =
///     Graph::capture(device, || tch_kernels::nonzero_padded(&input.gt(0.5), 1024))?;
/// for _ in 0..10 {
///     let _ = input.uniform_(0.0, 1.0);
///     graph.replay()?;
///     println!("{:?}", found.trim()?.size());
/// }
/// # Ok::<(), tch_kernels::Error>(())
/// ```
pub struct Graph {
    raw: UniquePtr<ffi::Graph>,
    /// Replays of one graph run in order, so this one ends them all.
    last_replay: SharedPtr<ffi::Event>,
}

impl Graph {
    /// Records the GPU work that `f` queues on this thread, and runs none of it.
    ///
    /// **Tensors that `f` makes hold nothing until the first [`replay`](Self::replay).** Each
    /// replay reads and writes the same buffers, so give it new input by changing tensors in place.
    /// Shapes and scalars are fixed, and CPU code in `f` does not run again.
    ///
    /// Any op that neither waits nor touches host memory can be captured, stock or ours. Ours say
    /// so, and the rest refuse with [`Error::NotCapturable`](crate::Error::NotCapturable). Run
    /// matrix products and convolutions once beforehand: their libraries cannot start up during a
    /// capture.
    ///
    /// If a graph has been dropped since the last capture, this first empties libtorch's GPU cache
    /// to get that graph's memory back, which waits for the GPU.
    ///
    /// The graph finds its tensors by watching this thread and its backward passes. It cannot see
    /// work that `f` has another thread queue on the capturing stream, or constants inside a fused
    /// TorchScript kernel: keep such tensors alive yourself.
    ///
    /// If `f` fails or panics, the capture is discarded and the thread goes on as before. Captures
    /// on different threads take turns. While one is under way, other threads can run ops, but
    /// libtorch does not let them draw GPU random numbers or synchronize the whole device.
    pub fn capture<R>(device: Device, f: impl FnOnce() -> Result<R>) -> Result<(Graph, R)> {
        const OP: &str = "Graph::capture";
        // Dropped early, this abandons the capture.
        let mut raw = ffi::begin_capture(device_code(OP, device)?).in_op(OP)?;
        let result = f()?;
        raw.pin_mut().end_capture().in_op(OP)?;
        Ok((Self { raw, last_replay: SharedPtr::null() }, result))
    }

    /// Queues the recorded work on the current stream. Does not wait.
    ///
    /// # Errors
    ///
    /// A captured tensor has been given other memory, by a resize for instance.
    pub fn replay(&mut self) -> Result<()> {
        self.last_replay = ffi::replay(self.raw.pin_mut()).in_op("Graph::replay")?;
        Ok(())
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        watcher::drop_after(&self.last_replay, mem::replace(&mut self.raw, UniquePtr::null()));
    }
}

impl fmt::Debug for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Graph").finish_non_exhaustive()
    }
}
