//! Staying out of CUDA and libtorch while the process exits. cpp/runtime/cuda/exit.h explains how.

use std::mem::ManuallyDrop;

use crate::bridge::ffi;

/// Runs `work` and holds the exit back until it is done. If the exit has begun, `work` is leaked
/// with all that it owns.
pub(crate) fn unless_exiting<R>(work: impl FnOnce() -> R) -> Option<R> {
    struct Delay;
    impl Drop for Delay {
        fn drop(&mut self) {
            ffi::allow_exit();
        }
    }
    let work = ManuallyDrop::new(work);
    if !ffi::delay_exit() {
        return None;
    }
    let _delay = Delay;
    Some(ManuallyDrop::into_inner(work)())
}
