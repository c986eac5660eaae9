//! Stock calls with our kernels installed, against the same calls without.

use std::fmt::Debug;

use super::{Tensor, assert_same, first_line, stock, tch::TchError, tk};

pub type Call<'a> = &'a dyn Fn() -> Result<Tensor, TchError>;

/// Makes the call both ways, and asserts the same result or the same error. Returns how many calls
/// our kernels served of the ops and families in `counted`.
#[track_caller]
pub fn compare(counted: &[&str], call: Call, case: impl Debug) -> u64 {
    let kernel_calls = || -> u64 {
        let (stats, ops) = (tk::op_stats(), tk::InstallOptions::ops());
        let ops = ops.filter(|(family, op)| counted.contains(family) || counted.contains(op));
        ops.map(|(_, op)| stats.get(op).kernel_calls).sum()
    };
    tk::uninstall();
    let (totals, before) = (tk::process_stats(), kernel_calls());
    let aten = stock(call);
    assert_eq!(tk::process_stats(), totals, "{case:?} reached us while uninstalled");
    tk::install().unwrap();
    let ours = stock(call);
    tk::uninstall();
    match (ours, aten) {
        (Ok(ours), Ok(aten)) => {
            assert_same(&ours, &aten, &case);
            assert_eq!(ours.internal_version(), aten.internal_version(), "{case:?}");
        }
        (ours, aten) => {
            let outcome = |result: Result<Tensor, _>| {
                result.map(|t| t.size()).map_err(|error| first_line(&error))
            };
            assert_eq!(outcome(ours), outcome(aten), "{case:?}");
        }
    }
    kernel_calls() - before
}

/// Asserts that the call succeeds with aten's result, by one of `counted`.
#[track_caller]
pub fn assert_served(counted: &[&str], call: Call, case: impl Debug) {
    tk::uninstall();
    assert!(call().is_ok(), "{case:?}: {:?}", call().err());
    assert!(compare(counted, call, &case) > 0, "not served: {case:?}");
}

#[track_caller]
pub fn assert_all_served(counted: &[&str], calls: &[Call]) {
    for (number, call) in calls.iter().enumerate() {
        assert_served(counted, call, format_args!("call {number}"));
    }
}

/// Asserts that each call ends as it does on aten alone, and that none of `counted` serves it.
#[track_caller]
pub fn assert_none_served(counted: &[&str], calls: &[Call]) {
    for (number, call) in calls.iter().enumerate() {
        assert_eq!(compare(counted, call, number), 0, "our kernels ran call {number}");
    }
}

/// The result of a call under `install`, which one of `counted` must serve.
#[track_caller]
pub fn served_result(counted: &[&str], call: Call) -> Tensor {
    assert_served(counted, call, "the call");
    tk::install().unwrap();
    let result = call().unwrap();
    tk::uninstall();
    result
}
