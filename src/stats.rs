//! Counts of which code ran.

use crate::bridge::ffi;

/// How many calls ran our kernels, and how many were left to aten.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Calls that our kernels served.
    pub kernel_calls: u64,
    /// Calls that aten served, such as those on the CPU.
    pub fallbacks: u64,
}

impl Stats {
    fn from_bridge(ffi::Tally { kernel_calls, fallbacks }: ffi::Tally) -> Self {
        Self { kernel_calls, fallbacks }
    }
}

/// This thread's calls so far, those that [`install`](crate::install) routes here included.
pub fn stats() -> Stats {
    Stats::from_bridge(ffi::thread_tally())
}

/// All threads' calls so far. Backward passes run on libtorch's own threads, and show only here.
pub fn process_stats() -> Stats {
    Stats::from_bridge(ffi::process_tally())
}
