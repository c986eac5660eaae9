//! Counts of what became of the deferred ops.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::atomic::Ordering::Relaxed;

use super::kernels;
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
    let kernels = kernels::all();
    let mut groups = BTreeMap::new();
    for kernel in kernels.iter().filter(|kernel| kernel.launches.load(Relaxed) > 0) {
        *groups.entry(kernel.label.clone()).or_default() += kernel.launches.load(Relaxed);
    }
    let count = |has_compiled| {
        kernels.iter().filter(|it| it.has_compiled() == Some(has_compiled)).count() as u64
    };
    let dropped =
        kernels.iter().filter_map(|it| Some(format!("{}: {}", it.label, it.fault.get()?)));
    let mut dropped_kernels = Vec::from_iter(dropped);
    dropped_kernels.sort_unstable();
    FuseStats {
        groups,
        kernels: count(true),
        failed_kernels: count(false),
        dropped_kernels,
        deferred: counts.deferred,
        fused: counts.fused,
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
    /// Those among them that ran in a fused kernel.
    pub fused: u64,
    /// Those among them that ran in a graph, fused or not.
    pub replayed: u64,
    /// How often each group of ops was launched as one kernel, by a name like `fused(mul, add)`.
    pub groups: BTreeMap<String, u64>,
    /// Fused kernels that have been compiled.
    pub kernels: u64,
    /// Those that could not be. Their ops run unfused, and [`diagnose`](crate::diagnose) says why.
    pub failed_kernels: u64,
    /// The groups whose kernels gave other bits than aten's ops in their check, each with what
    /// differed. They run unfused.
    pub dropped_kernels: Vec<String>,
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
        let Self { deferred, fused, replayed, captures, failed_captures, .. } = self;
        let (kernels, failed, dropped) =
            (self.kernels, self.failed_kernels, self.dropped_kernels.len());
        writeln!(f, "{deferred} ops deferred, {fused} of them fused, and {replayed} replayed")?;
        writeln!(f, "{kernels} kernels compiled, {failed} failed to, and {dropped} were dropped")?;
        writeln!(f, "{captures} graphs captured, and {failed_captures} captures failed")?;
        for (reason, ops) in &self.ran_at_once {
            writeln!(f, "{ops} ops ran at once: {reason}")?;
        }
        write!(f, "   flushes  reason        by")?;
        for ((op, reason), flushes) in &self.flushes {
            write!(f, "\n{flushes:10}  {reason:12}  {op}")?;
        }
        write!(f, "\n  launches  group")?;
        for (group, launches) in &self.groups {
            write!(f, "\n{launches:10}  {group}")?;
        }
        self.dropped_kernels.iter().try_for_each(|group| write!(f, "\n   dropped  {group}"))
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
