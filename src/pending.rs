//! Results that the GPU is still writing.

use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};
use std::{fmt, mem};

use cxx::SharedPtr;
use tch::Tensor;

use crate::bridge::{ffi, owned_all};
use crate::error::{Error, InOp, Result};
use crate::watcher::{self, WakerSlot};

/// A result that is on its way from the GPU, and can be reached only once it has arrived.
///
/// Call [`wait`](Self::wait), or `.await` it on any executor. Polling never blocks, and after a
/// device fault it ends in an error. Dropping it does not wait: its memory is freed when the GPU
/// has finished with it.
///
/// There is no way to the data but those two:
///
/// ```compile_fail,E0599
/// # fn early(t: &tch_kernels::tch::Tensor) -> tch_kernels::Result<()> {
/// let pending = tch_kernels::to_host(t)?;
/// pending.double_value(&[]);
/// # Ok(()) }
/// ```
///
/// ```compile_fail,E0308
/// # use tch_kernels::tch::Tensor;
/// # fn early(t: &Tensor) -> tch_kernels::Result<()> {
/// let host: &Tensor = &tch_kernels::to_host(t)?;
/// # Ok(()) }
/// ```
#[must_use = "the result is lost unless it is waited for"]
pub struct Pending<T> {
    event: SharedPtr<ffi::Event>,
    /// What the GPU is writing. `None` once it has been handed over.
    buffers: Option<Vec<Tensor>>,
    assemble: fn(Vec<Tensor>) -> Result<T>,
    waker: Option<WakerSlot>,
}

impl<T> Pending<T> {
    pub(crate) fn new(queued: ffi::Queued, assemble: fn(Vec<Tensor>) -> Result<T>) -> Self {
        Self {
            event: queued.event,
            buffers: Some(owned_all(queued.tensors)),
            assemble,
            waker: None,
        }
    }

    /// Whether [`wait`](Self::wait) would return at once, with the result or an error.
    pub fn is_ready(&self) -> bool {
        watcher::is_over(&self.event)
    }

    /// Blocks until the result has arrived. Later work on its stream is not waited for.
    ///
    /// # Errors
    ///
    /// Besides the op's own errors and a device fault: a wait inside a graph capture, or one that
    /// would stall under [`SyncDebugMode::Error`](crate::SyncDebugMode::Error). The result is then
    /// dropped, so check [`is_ready`](Self::is_ready) first where it cannot be fetched again.
    pub fn wait(mut self) -> Result<T> {
        const OP: &str = "Pending::wait";
        if let Some(event) = self.event.as_ref() {
            event.synchronize().in_op(OP)?;
        }
        self.hand_over(OP)
    }

    fn hand_over(&mut self, op: &'static str) -> Result<T> {
        let taken = || Error::invalid(op, "the result has already been taken".to_owned());
        (self.assemble)(self.buffers.take().ok_or_else(taken)?)
    }
}

impl Pending<()> {
    /// The end of the work before `event`.
    pub(crate) fn after(event: SharedPtr<ffi::Event>) -> Self {
        Self { event, buffers: Some(Vec::new()), assemble: |_| Ok(()), waker: None }
    }
}

impl<T> Future for Pending<T> {
    type Output = Result<T>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<T>> {
        const OP: &str = "Pending::poll";
        let this = self.get_mut();
        // Before the query, so that an end just after it wakes this task and not an earlier one.
        if let Some(slot) = &this.waker {
            watcher::lock(slot).clone_from(context.waker());
        }
        if watcher::query(&this.event).in_op(OP)? {
            return Poll::Ready(this.hand_over(OP));
        }
        if this.waker.is_none() {
            let slot = Arc::new(Mutex::new(context.waker().clone()));
            if watcher::wake_after(&this.event, &slot) {
                this.waker = Some(slot);
            } else {
                context.waker().wake_by_ref();
            }
        }
        Poll::Pending
    }
}

impl<T> Drop for Pending<T> {
    fn drop(&mut self) {
        if let Some(buffers) = mem::take(&mut self.buffers).filter(|buffers| !buffers.is_empty()) {
            watcher::drop_after(&self.event, buffers);
        }
    }
}

impl<T> fmt::Debug for Pending<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pending").field("is_ready", &self.is_ready()).finish_non_exhaustive()
    }
}
