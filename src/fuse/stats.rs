//! Counts of what became of the deferred ops.

use std::collections::BTreeMap;
use std::fmt;

use crate::bridge::ffi;

/// What [`fuse`](crate::fuse()) and [`Graphed`](crate::Graphed) have done so far, on all threads. Print
/// it for a table.
///
/// ```
/// println!("{}", tch_kernels::fuse_stats());
/// ```
pub fn fuse_stats() -> FuseStats {
    let counts = ffi::fuse_counts();
    let reason = FlushReason::from_bridge;
    FuseStats {
        deferred: counts.deferred,
        replayed: counts.replayed,
        captures: counts.captures,
        failed_captures: counts.failed_captures,
        ran_at_once: counts.ran_at_once.into_iter().map(|n| (reason(n.reason), n.count)).collect(),
        flushes: counts.flushes.into_iter().map(|n| ((n.op, reason(n.reason)), n.count)).collect(),
    }
}

/// The result of [`fuse_stats`]. Views, and ops on the CPU, are not counted.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct FuseStats {
    /// Ops that were queued.
    pub deferred: u64,
    /// Those among them that ran in a graph.
    pub replayed: u64,
    /// Graphs that were captured.
    pub captures: u64,
    /// Captures that failed. Their ops were launched one by one.
    pub failed_captures: u64,
    /// Ops that were not queued, for each reason that came up.
    pub ran_at_once: BTreeMap<FlushReason, u64>,
    /// How often the queue was launched, by the op or function that called for it and the reason. The
    /// name is empty if none did.
    pub flushes: BTreeMap<(String, FlushReason), u64>,
}

impl fmt::Display for FuseStats {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { deferred, replayed, captures, failed_captures, .. } = self;
        writeln!(f, "{deferred} ops deferred, and {replayed} of them replayed")?;
        writeln!(f, "{captures} graphs captured, and {failed_captures} captures failed")?;
        for (reason, ops) in &self.ran_at_once {
            writeln!(f, "{ops} ops ran at once: {reason}")?;
        }
        write!(f, "   flushes  reason        by")?;
        for ((op, reason), flushes) in &self.flushes {
            write!(f, "\n{flushes:10}  {reason:12}  {op}")?;
        }
        Ok(())
    }
}

/// Why the queue was launched, or an op was not queued.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum FlushReason {
    /// The function ended.
    End,
    /// The queue, or the op by itself, had enough work to keep the GPU busy.
    Full,
    /// Values had to cross between the GPU and the host, or the program waited for the GPU.
    Wait,
    /// The op had not come with these shapes and numbers in an earlier call, or before the last wait.
    New,
    /// The op draws random numbers.
    Random,
    /// The op is not known to be safe to defer, or has an unusual tensor, such as a sparse one.
    Unsupported,
    /// One of this crate's functions was called.
    OwnFunction,
    /// The program went on on another stream, or recorded or awaited an event. A backward pass, which
    /// may do both, counts under `aten::ones_like`.
    Stream,
    /// A setting changed, such as TF32.
    Setting,
    /// The program took a tensor's address, or has the stream's [handle](crate::Stream::as_raw).
    Pointer,
    /// Another thread used a tensor that the queue writes, or wrote one that it reads.
    OtherThread,
}

impl FlushReason {
    fn from_bridge(reason: ffi::Reason) -> Self {
        match reason {
            ffi::Reason::End => Self::End,
            ffi::Reason::Full => Self::Full,
            ffi::Reason::Wait => Self::Wait,
            ffi::Reason::New => Self::New,
            ffi::Reason::Random => Self::Random,
            ffi::Reason::Unsupported => Self::Unsupported,
            ffi::Reason::OwnFunction => Self::OwnFunction,
            ffi::Reason::Stream => Self::Stream,
            ffi::Reason::Setting => Self::Setting,
            ffi::Reason::Pointer => Self::Pointer,
            ffi::Reason::OtherThread => Self::OtherThread,
            _ => unreachable!("cpp/deferred/reason.h has a reason that the bridge lacks"),
        }
    }
}

impl fmt::Display for FlushReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::End => "end",
            Self::Full => "full",
            Self::Wait => "wait",
            Self::New => "new",
            Self::Random => "random",
            Self::Unsupported => "unsupported",
            Self::OwnFunction => "own function",
            Self::Stream => "stream",
            Self::Setting => "setting",
            Self::Pointer => "pointer",
            Self::OtherThread => "other thread",
        })
    }
}
