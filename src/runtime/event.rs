//! Points in a stream.

use std::fmt;
use std::time::Duration;

use cxx::SharedPtr;

use crate::Pending;
use crate::bridge::ffi;
use crate::error::{Error, InOp, Result};

/// The point that a stream had been filled to when [`Stream::record`](crate::Stream::record) was
/// called, or the end of a [`HostTensor`](crate::HostTensor)'s copy. It can be awaited.
///
/// An event recorded during a graph capture serves only to order streams within that capture.
#[derive(Clone)]
pub struct Event(pub(crate) SharedPtr<ffi::Event>);

impl Event {
    /// Whether the work before this point has finished. Does not wait.
    pub fn is_done(&self) -> Result<bool> {
        self.0.is_done().in_op("Event::is_done")
    }

    /// Blocks until the work before this point has finished.
    pub fn synchronize(&self) -> Result<()> {
        self.0.synchronize().in_op("Event::synchronize")
    }

    /// The GPU's time from `start` to this point, to about a microsecond. Waits for both.
    ///
    /// # Errors
    ///
    /// `start` is on another device or came later, or either event is a `HostTensor`'s.
    pub fn elapsed_since(&self, start: &Event) -> Result<Duration> {
        const OP: &str = "Event::elapsed_since";
        let milliseconds = self.0.milliseconds_since(&start.0).in_op(OP)?;
        Duration::try_from_secs_f64(milliseconds / 1e3).map_err(|_| {
            Error::invalid(
                OP,
                format!("`start` must come first, but came {} ms later", -milliseconds),
            )
        })
    }
}

impl IntoFuture for Event {
    type Output = Result<()>;
    type IntoFuture = Pending<()>;

    fn into_future(self) -> Pending<()> {
        Pending::after(self.0)
    }
}

impl IntoFuture for &Event {
    type Output = Result<()>;
    type IntoFuture = Pending<()>;

    fn into_future(self) -> Pending<()> {
        self.clone().into_future()
    }
}

impl fmt::Debug for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Event").finish_non_exhaustive()
    }
}
