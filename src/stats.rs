//! Counts of which code ran.

use std::collections::BTreeMap;
use std::fmt;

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

/// All threads' calls so far, op by op, with the reasons for those that went to aten.
///
/// ```
/// # use tch_kernels::tch::{Device, Kind};
/// let _ = tch_kernels::zeros([4], (Kind::Float, Device::Cpu))?;
/// let stats = tch_kernels::op_stats();
/// assert_eq!(stats.get("zeros").declined[&tch_kernels::DeclineReason::Device], 1);
/// println!("{stats}");
/// # Ok::<(), tch_kernels::Error>(())
/// ```
pub fn op_stats() -> OpStats {
    let ops = ffi::op_counts().into_iter().map(|op| {
        let declined = op.declined.iter().map(|d| (DeclineReason::from_bridge(d.reason), d.calls));
        let declined = declined.collect();
        (op.name, OpCalls { kernel_calls: op.served, verified: op.verified, declined })
    });
    OpStats(ops.filter(|(_, calls)| *calls != NO_CALLS).collect())
}

/// The calls of each op that has had any. Print it for a table.
///
/// A stock call counts under the name that [`InstallOptions`](crate::InstallOptions) has for its
/// op, and one of this crate's functions under its own. The ops that either runs inside do not
/// count. Nor do stock calls on the CPU, or of an op that is not installed: they never reach us.
/// A function that autograd has to record becomes stock calls, and counts as those that are
/// installed, if any are.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct OpStats(BTreeMap<String, OpCalls>);

/// What became of one op's calls.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct OpCalls {
    /// Calls that our kernels served.
    pub kernel_calls: u64,
    /// Those among them that [verify mode](crate::InstallOptions::verify) found equal to aten's.
    pub verified: u64,
    /// Calls that went to aten, for each reason that came up.
    pub declined: BTreeMap<DeclineReason, u64>,
}

static NO_CALLS: OpCalls = OpCalls { kernel_calls: 0, verified: 0, declined: BTreeMap::new() };

impl OpCalls {
    /// Calls that went to aten, for any reason.
    pub fn fallbacks(&self) -> u64 {
        self.declined.values().sum()
    }
}

impl OpStats {
    /// The calls of the op with this name, which may be none.
    pub fn get(&self, op: &str) -> &OpCalls {
        self.0.get(op).unwrap_or(&NO_CALLS)
    }

    /// Each op with its calls, in alphabetical order.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &OpCalls)> {
        self.0.iter().map(|(op, calls)| (op.as_str(), calls))
    }
}

impl fmt::Display for OpStats {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let width = self.0.keys().map(String::len).fold("op".len(), usize::max);
        write!(f, "{:width$}  kernel calls  verified  declined", "op")?;
        for (op, calls) in self.iter() {
            let OpCalls { kernel_calls, verified, declined } = calls;
            write!(f, "\n{op:width$}  {kernel_calls:12}  {verified:8}  {:8}", calls.fallbacks())?;
            for (reason, count) in declined {
                write!(f, "  {reason}: {count}")?;
            }
        }
        Ok(())
    }
}

/// Why a call went to aten. `docs/ops.md` has examples of each reason.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum DeclineReason {
    /// The tensors are not all on one GPU.
    Device,
    /// This build has no code for the GPU. [`diagnose`](crate::diagnose) says how to add it.
    NoKernels,
    /// The kernel does not take the dtype, or this mix of dtypes.
    Dtype,
    /// The shapes do not fit each other, or are beyond the kernel's limits.
    Shape,
    /// The kernel does not take these strides, or this alignment.
    Layout,
    /// The target shares memory with an input, or with itself.
    Overlap,
    /// An argument that is not a tensor, such as a scalar that overflows or a dimension to reduce.
    Argument,
    /// A tensor does not simply store its values: it is lazily conjugated or negated, for instance.
    SpecialTensor,
    /// Autograd or a tracer has to record the call. [`install`](crate::install) serves such calls.
    Autograd,
    /// aten is faster for this input.
    Slower,
    /// On this GPU or libtorch, the op gave other results than aten in the self-check of
    /// [`install`](crate::install). Or that check has yet to run, and could not wait for the GPU.
    SelfCheck,
}

impl DeclineReason {
    fn from_bridge(reason: ffi::Decline) -> Self {
        match reason {
            ffi::Decline::Device => Self::Device,
            ffi::Decline::NoKernels => Self::NoKernels,
            ffi::Decline::Dtype => Self::Dtype,
            ffi::Decline::Shape => Self::Shape,
            ffi::Decline::Layout => Self::Layout,
            ffi::Decline::Overlap => Self::Overlap,
            ffi::Decline::Argument => Self::Argument,
            ffi::Decline::SpecialTensor => Self::SpecialTensor,
            ffi::Decline::Autograd => Self::Autograd,
            ffi::Decline::Slower => Self::Slower,
            ffi::Decline::SelfCheck => Self::SelfCheck,
            _ => unreachable!("cpp/core/outcome.h has a reason that the bridge lacks"),
        }
    }
}

impl fmt::Display for DeclineReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Device => "device",
            Self::NoKernels => "no kernels",
            Self::Dtype => "dtype",
            Self::Shape => "shape",
            Self::Layout => "layout",
            Self::Overlap => "overlap",
            Self::Argument => "argument",
            Self::SpecialTensor => "special tensor",
            Self::Autograd => "autograd",
            Self::Slower => "slower",
            Self::SelfCheck => "self-check",
        })
    }
}
