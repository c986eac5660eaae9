//! Fused kernels against eager code.

#[cfg(libtorch_from = "2.11")]
mod attention;
mod cases;
mod chains;
#[cfg(libtorch_from = "2.11")]
mod columns;
mod groups;
mod host;
mod liveness;
#[cfg(libtorch_from = "2.11")]
mod orders;
mod random;
mod records;
mod rows;
mod sources;
mod table;
mod trust;

use crate::common::*;
use crate::ways::defer_on;

/// Enough for a function's kernels to be compiled, checked and used.
pub const WARM_UP_CALLS: usize = 4;

/// Has `fuse` fuse the ops on `device`.
pub fn fuse_on(device: Device) {
    defer_on(device);
    // SAFETY: the function compiles the source as it is.
    unsafe { tk::testing::set_host_compiler(host::compile) };
    tk::testing::set_defaults(&tk::InstallOptions::new()).unwrap();
}

/// The groups that `work` launches, each like `mul add` and as often as it does, in alphabetical
/// order. It asserts that no kernel fails meanwhile.
#[track_caller]
pub fn groups_of<R>(work: impl FnOnce() -> R) -> (R, Vec<String>) {
    let before = tk::fuse_stats();
    let found = groups_while(work);
    let after = tk::fuse_stats();
    assert_eq!(after.dropped_kernels, before.dropped_kernels);
    assert_eq!(after.failed_kernels, before.failed_kernels, "{}", tk::diagnose());
    found
}

/// The same, whatever becomes of the kernels.
pub fn groups_while<R>(work: impl FnOnce() -> R) -> (R, Vec<String>) {
    let before = tk::fuse_stats();
    let result = work();
    let after = tk::fuse_stats();
    let groups = after.groups.iter().flat_map(|(label, launches)| {
        let ops = label.trim_start_matches("fused(").replace([',', ')'], "");
        std::iter::repeat_n(ops, (launches - before.groups.get(label).unwrap_or(&0)) as usize)
    });
    (result, groups.collect())
}

pub fn warm_up<R>(f: impl Fn() -> R) {
    for _ in 0..WARM_UP_CALLS {
        drop(tk::fuse(&f).unwrap());
        tk::wait_for_kernels();
    }
}

/// Asserts that `f` has eager code's bits in each call, and that it ends up as just these groups.
/// Returns its results.
#[track_caller]
pub fn assert_fused(device: Device, expected: &[&str], f: impl Fn() -> Vec<Tensor>) -> Vec<Tensor> {
    fuse_on(device);
    let eager = f();
    let mut groups = Vec::new();
    // The last calls replay a graph, if there is one.
    for call in 0..2 * WARM_UP_CALLS {
        let results;
        (results, groups) = groups_of(|| (tk::fuse(&f).unwrap(), tk::wait_for_kernels()).0);
        for (at, (ours, eager)) in results.iter().zip(&eager).enumerate() {
            assert_same_bits(&ours.detach(), &eager.detach(), (expected, call, at));
        }
    }
    assert_eq!(groups, expected, "{}", tk::fuse_stats());
    eager
}

/// A copy by one op, which gives a lone op a neighbour to be fused with.
pub fn copied(t: &Tensor) -> Tensor {
    t.to_dtype(t.kind(), false, true)
}

pub fn normal(size: &[i64], kind: Kind, device: Device) -> Tensor {
    Tensor::randn(size, (Kind::Float, device)).to_kind(kind)
}
