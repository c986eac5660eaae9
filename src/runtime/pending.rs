//! Results that the GPU is still writing.

use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};
use std::{fmt, mem};

use cxx::{SharedPtr, UniquePtr};
use tch::Tensor;

use crate::bridge::{ffi, owned_all};
use crate::error::{Error, InOp, Refused, Result};
use crate::runtime::exit::unless_exiting;
use crate::runtime::watcher::{self, WakerSlot};

/// A result that is on its way from the GPU, and can be reached only once it has arrived.
///
/// Call [`wait`](Self::wait), or `.await` it on any executor. Polling never blocks, and after a
/// device fault it ends in an error. Dropping it does not wait: its memory is freed when the GPU
/// has finished with it.
///
/// There is no other way to the data:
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
    /// For a result that has to come again unless it is handed over. Otherwise null.
    receipt: UniquePtr<ffi::Receipt>,
    waker: Option<WakerSlot>,
}

impl<T> Pending<T> {
    pub(crate) fn new(queued: ffi::Queued, assemble: fn(Vec<Tensor>) -> Result<T>) -> Self {
        Self {
            event: queued.event,
            buffers: Some(owned_all(queued.tensors)),
            assemble,
            receipt: UniquePtr::null(),
            waker: None,
        }
    }

    pub(crate) fn with_receipt(mut self, receipt: UniquePtr<ffi::Receipt>) -> Self {
        self.receipt = receipt;
        self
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
    /// dropped, so use [`wait_or_return`](Self::wait_or_return) to keep it.
    pub fn wait(mut self) -> Result<T> {
        const OP: &str = "Pending::wait";
        self.synchronize(OP)?;
        self.hand_over(OP)
    }

    /// Like [`wait`](Self::wait), but an error comes with the `Pending`, as it was.
    ///
    /// ```
    /// # use tch_kernels::tch::{Device, Tensor};
    /// # let current = Tensor::from_slice(&[0, 5]).to(Device::cuda_if_available());
    /// # let mut base = current.zeros_like();
    /// let mut pending = tch_kernels::changes(&current, &mut base, 2)?;
    /// let delta = loop {
    ///     match pending.wait_or_return() {
    ///         Ok(delta) => break delta,
    ///         // Under `SyncDebugMode::Error`: do other work, and ask again.
    ///         Err(refused) if matches!(refused.error(), tch_kernels::Error::WouldWait { .. }) => {
    ///             pending = refused.into_inner();
    ///         }
    ///         Err(refused) => return Err(refused.into()),
    ///     }
    /// };
    /// assert_eq!(delta.values.int64_value(&[0]), 5);
    /// # Ok::<(), tch_kernels::Error>(())
    /// ```
    pub fn wait_or_return(mut self) -> Result<T, Refused<Self>> {
        const OP: &str = "Pending::wait_or_return";
        // The op's own errors come after it has taken the buffers.
        let spare = self.buffers.as_ref().map(|ts| ts.iter().map(Tensor::shallow_clone).collect());
        self.synchronize(OP).and_then(|()| self.hand_over(OP)).map_err(|error| {
            self.buffers = spare;
            Refused::new(error, self)
        })
    }

    fn synchronize(&self, op: &'static str) -> Result<()> {
        self.event.as_ref().map_or(Ok(()), |event| event.synchronize().in_op(op))
    }

    fn hand_over(&mut self, op: &'static str) -> Result<T> {
        let taken = || Error::invalid(op, "the result has already been taken".to_owned());
        let result = (self.assemble)(self.buffers.take().ok_or_else(taken)?)?;
        if let Some(receipt) = self.receipt.as_mut() {
            receipt.sign();
        }
        Ok(result)
    }
}

impl Pending<()> {
    /// The end of the work before `event`.
    pub(crate) fn after(event: SharedPtr<ffi::Event>) -> Self {
        Self {
            event,
            buffers: Some(Vec::new()),
            assemble: |_| Ok(()),
            receipt: UniquePtr::null(),
            waker: None,
        }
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
        if !self.receipt.is_null() {
            let receipt = mem::replace(&mut self.receipt, UniquePtr::null());
            unless_exiting(|| drop(receipt));
        }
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
