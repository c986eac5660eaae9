//! What can go wrong.

use std::path::{Path, PathBuf};
use std::{fmt, io};

use tch::TchError;

/// The result of every call that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed. It changed nothing, and the next call works.
///
/// The exception is a fault on the device that other code caused, such as a device-side assert.
/// CUDA does not recover from one, and every later call returns [`Error::Torch`]. libtorch may
/// then abort the process when it frees a tensor that was used on more than one stream, or in a
/// graph.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// An argument is not what the op takes.
    #[error("{op}: {message}")]
    #[non_exhaustive]
    InvalidInput {
        /// The function that was called.
        op: &'static str,
        /// Which argument, what was expected and what came.
        message: String,
    },

    /// A [`Padded`](crate::Padded) selected more rows than it has room for.
    #[error(
        "{count} rows were selected but the capacity is {capacity}; a capacity of {count} is enough"
    )]
    Overflow {
        /// How many rows were selected, and so the capacity that would have been enough.
        count: i64,
        /// How many there was room for.
        capacity: i64,
    },

    /// A row copy was given a row that does not exist, and wrote none.
    #[error("row copy: index {index} at position {position} is out of range for {rows} rows")]
    IndexOutOfRange {
        /// The place of the first bad index in its list.
        position: i64,
        /// Its value.
        index: i64,
        /// The number of rows in the tensor that it indexes.
        rows: i64,
    },

    /// GPU or host memory ran out.
    #[error("{op}: {message}")]
    #[non_exhaustive]
    OutOfMemory {
        /// The function that was called.
        op: &'static str,
        /// The allocator's report.
        message: String,
    },

    /// CUDA would not pin a tensor's memory.
    #[error("{op}: {message}")]
    #[non_exhaustive]
    PinRefused {
        /// The function that was called.
        op: &'static str,
        /// CUDA's reason.
        message: String,
    },

    /// A graph cannot do what the code does, in [`Graph::capture`](crate::Graph::capture).
    #[error("{op}: {message}")]
    #[non_exhaustive]
    NotCapturable {
        /// The function that was called.
        op: &'static str,
        /// What a graph cannot do, and what to do instead.
        message: String,
        /// Whether `Graph::capture` called its function before it refused. If so, the function's
        /// CPU code has run, and none of its GPU work has.
        ran: bool,
    },

    /// The function of a [`Graphed`](crate::Graphed) returned an error that is neither this crate's
    /// nor tch's.
    #[error(transparent)]
    Function(Box<dyn std::error::Error + Send + Sync>),

    /// The op would wait for the GPU, which [`SyncDebugMode::Error`](crate::SyncDebugMode::Error) forbids.
    #[error("{op}: {message}")]
    #[non_exhaustive]
    WouldWait {
        /// The function that was called.
        op: &'static str,
        /// The same words that libtorch uses for its own ops.
        message: String,
    },

    /// The call needs a CUDA device, and was given the CPU or one that is not there.
    #[error("{op}: {message}")]
    #[non_exhaustive]
    CudaUnavailable {
        /// The function that was called.
        op: &'static str,
        /// What is missing.
        message: String,
    },

    /// libtorch or CUDA failed inside one of our ops.
    #[error("{op}: {message}")]
    #[non_exhaustive]
    Torch {
        /// The function that was called.
        op: &'static str,
        /// libtorch's message.
        message: String,
    },

    /// A file could not be read or written.
    #[error("{op}: {}: {source}", path.display())]
    #[non_exhaustive]
    Io {
        /// The function that was called.
        op: &'static str,
        /// The file or folder.
        path: PathBuf,
        /// The system's error.
        source: io::Error,
    },

    /// An error of tch's own, converted by `?`.
    #[error(transparent)]
    Tch(#[from] TchError),
}

impl Error {
    pub(crate) fn invalid(op: &'static str, message: String) -> Self {
        Self::InvalidInput { op, message }
    }

    pub(crate) fn io(op: &'static str, path: &Path, source: io::Error) -> Self {
        Self::Io { op, path: path.to_owned(), source }
    }
}

impl From<Error> for TchError {
    fn from(error: Error) -> Self {
        match error {
            Error::Tch(error) => error,
            other => Self::Torch(other.to_string()),
        }
    }
}

/// Names the op that a lower layer's error belongs to.
pub(crate) trait InOp<T> {
    fn in_op(self, op: &'static str) -> Result<T>;
}

impl<T> InOp<T> for Result<T, cxx::Exception> {
    fn in_op(self, op: &'static str) -> Result<T> {
        self.map_err(|exception| {
            // The first character is a `Fault` of cpp/runtime/error.h.
            let mut text = exception.what().chars();
            let (fault, message) = (text.next(), text.as_str().trim_end().to_owned());
            match fault {
                Some('I') => Error::InvalidInput { op, message },
                Some('M') => Error::OutOfMemory { op, message },
                Some('P') => Error::PinRefused { op, message },
                Some('C') => Error::NotCapturable { op, message, ran: false },
                Some('W') => Error::WouldWait { op, message },
                Some('U') => Error::CudaUnavailable { op, message },
                _ => Error::Torch { op, message },
            }
        })
    }
}

impl<T> InOp<T> for Result<T, TchError> {
    fn in_op(self, op: &'static str) -> Result<T> {
        self.map_err(|error| Error::Torch { op, message: error.to_string() })
    }
}

/// An [`Error`] that hands back the value that the call would have consumed.
///
/// `?` turns it into the `Error` alone.
pub struct Refused<T>(Box<(Error, T)>);

// SAFETY: a shared reference reaches only the error, which is `Sync`. This lets `?` turn a refused
// tensor into the error types that require it.
unsafe impl<T> Sync for Refused<T> {}

impl<T> Refused<T> {
    pub(crate) fn new(error: Error, value: T) -> Self {
        Self(Box::new((error, value)))
    }

    /// Why the call failed.
    pub fn error(&self) -> &Error {
        &self.0.0
    }

    /// The value, as it was before the call.
    pub fn into_inner(self) -> T {
        self.0.1
    }

    /// The error and the value.
    pub fn into_parts(self) -> (Error, T) {
        *self.0
    }
}

impl<T> From<Refused<T>> for Error {
    fn from(refused: Refused<T>) -> Self {
        refused.into_parts().0
    }
}

impl<T> From<Refused<T>> for TchError {
    fn from(refused: Refused<T>) -> Self {
        Error::from(refused).into()
    }
}

impl<T> fmt::Debug for Refused<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Refused").field("error", self.error()).finish_non_exhaustive()
    }
}

impl<T> fmt::Display for Refused<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.error().fmt(f)
    }
}

impl<T> std::error::Error for Refused<T> {}
