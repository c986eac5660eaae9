//! Queues of GPU work.

use std::ffi::c_void;
use std::{fmt, ptr};

use cxx::SharedPtr;
use tch::{Device, Tensor};

use crate::Event;
use crate::bridge::{device_code, ffi, raw};
use crate::error::{InOp, Result};

/// A CUDA stream. Work on a stream runs in order, and streams run side by side.
///
/// Nothing orders two streams but [`wait`](Self::wait). A tensor that one stream wrote is not
/// ready on another until that one has waited.
///
/// ```no_run
/// # use tch_kernels::{Stream, tch::{Device, Kind, Tensor}};
/// let device = Device::Cuda(0);
/// let t = Tensor::ones([1024], (Kind::Float, device));
/// let side = Stream::new(device)?;
/// side.wait(&Stream::current(device)?.record()?)?;
/// let download = side.scope(|| tch_kernels::to_host(&t))?;
/// # Ok::<(), tch_kernels::Error>(())
/// ```
#[derive(Clone)]
pub struct Stream {
    raw: SharedPtr<ffi::Stream>,
    device: Device,
}

impl Stream {
    /// A stream that is not the same as any other that lives.
    ///
    /// Once it and its clones are dropped, it may be handed out again. Its work goes on.
    pub fn new(device: Device) -> Result<Self> {
        const OP: &str = "Stream::new";
        Ok(Self { raw: ffi::new_stream(device_code(OP, device)?, 0).in_op(OP)?, device })
    }

    /// Like [`new`](Self::new), with CUDA's numbering of priorities: 0 is the default, and the
    /// further below it the more urgent. A number out of range is taken as the nearest in range.
    pub fn with_priority(device: Device, priority: i32) -> Result<Self> {
        const OP: &str = "Stream::with_priority";
        Ok(Self { raw: ffi::new_stream(device_code(OP, device)?, priority).in_op(OP)?, device })
    }

    /// The stream that this thread's ops on `device` now run on.
    pub fn current(device: Device) -> Result<Self> {
        const OP: &str = "Stream::current";
        Ok(Self { raw: ffi::current_stream(device_code(OP, device)?).in_op(OP)?, device })
    }

    /// The device that the stream belongs to.
    pub fn device(&self) -> Device {
        self.device
    }

    /// The `cudaStream_t`, for NCCL or a kernel of your own. It is null for the default stream.
    ///
    /// The handle stays valid, but is this stream's alone only while the stream lives. Never
    /// destroy it.
    ///
    /// Your work has to keep its place among the ops, so from now on [`fuse`](crate::fuse()) defers none
    /// on this stream. Take even the default stream from here. A [`Graph`](crate::Graph) captures your
    /// work, but does not learn which tensors that touches: keep them alive.
    pub fn as_raw(&self) -> *mut c_void {
        ptr::with_exposed_provenance_mut(ffi::expose_stream(&self.raw))
    }

    /// Runs `f` with this as the thread's current stream, for our ops and stock ones alike.
    ///
    /// The previous stream comes back even if `f` panics. A future that `f` returns runs outside
    /// the scope: queue the work inside, and await it after.
    pub fn scope<R>(&self, f: impl FnOnce() -> R) -> R {
        struct Restore(SharedPtr<ffi::Stream>);
        impl Drop for Restore {
            fn drop(&mut self) {
                self.0.make_current();
            }
        }
        let _restore = Restore(self.raw.make_current());
        f()
    }

    /// Marks the end of the work queued so far.
    pub fn record(&self) -> Result<Event> {
        ffi::record_event(&self.raw).map(Event).in_op("Stream::record")
    }

    /// Holds this stream's later work back until `event`. The CPU does not wait.
    pub fn wait(&self, event: &Event) -> Result<()> {
        ffi::wait_for_event(&self.raw, &event.0).in_op("Stream::wait")
    }

    /// Whether all work queued so far has finished. Does not wait.
    pub fn is_done(&self) -> Result<bool> {
        ffi::is_stream_done(&self.raw).in_op("Stream::is_done")
    }

    /// Blocks until all work queued so far has finished.
    pub fn synchronize(&self) -> Result<()> {
        ffi::synchronize_stream(&self.raw).in_op("Stream::synchronize")
    }

    /// Keeps the memory of `t`, once dropped, from being reused before this stream is done with it.
    ///
    /// A stock op needs this for a tensor that was made on another stream. It does under
    /// [`install`](crate::install) too. This crate's functions do it themselves.
    pub fn keep_alive(&self, t: &Tensor) -> Result<()> {
        ffi::keep_alive(&self.raw, raw(t)).in_op("Stream::keep_alive")
    }
}

impl PartialEq for Stream {
    fn eq(&self, other: &Self) -> bool {
        self.device == other.device && self.raw.id() == other.raw.id()
    }
}

impl Eq for Stream {}

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Stream").field("device", &self.device).field("id", &self.raw.id()).finish()
    }
}
