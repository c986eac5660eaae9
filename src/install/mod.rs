//! Routing stock tch calls to our kernels.

mod options;

use std::sync::LazyLock;

pub use self::options::InstallOptions;
pub(crate) use self::options::prints_plans;
use crate::bridge::ffi;
use crate::error::{Error, InOp, Result};

/// Puts our kernels in libtorch's dispatcher, so that stock tch calls, other crates, backward
/// passes and TorchScript models use them.
///
/// It covers copies and casts, `cat`, float arithmetic, gathers and scatters, fills, and the ops
/// that take or count a mask. [`InstallOptions::ops`] lists them all. Ops that aten builds on those
/// gain too, such as `contiguous`, `stack`, `embedding` and `zeros`.
///
/// Results, strides, errors and gradients stay aten's, and so does the device-side assert for an
/// index out of range or a `masked_scatter_` source that is too short. So do the elements that an
/// op writes, the memory that a result holds, and the rules for streams.
///
/// The environment variables of [`InstallOptions`] apply here too.
///
/// On a GPU or libtorch that this crate has not been tested with, a self-check first compares each op
/// with aten's on hard values, once. An op that differs stays aten's, with a warning. For a GPU that
/// the process has not used yet, the check runs at the first installed op there.
///
/// Apart from that, this and [`uninstall`] only flip a switch. They are safe at any time, and with no
/// GPU they succeed and change nothing.
///
/// ```
/// # use tch_kernels::tch::{Device, Kind, Tensor};
/// tch_kernels::install()?;
/// let t = Tensor::randn([64, 64], (Kind::Float, Device::cuda_if_available()));
/// let positive = t.masked_select(&t.gt(0.0));
/// # Ok::<(), tch_kernels::Error>(())
/// ```
pub fn install() -> Result<()> {
    switch_on("install", &InstallOptions::new())
}

/// Like [`install`], with a choice of ops, or with each call checked against aten's.
///
/// The options replace those of any earlier call.
///
/// ```
/// use tch_kernels::InstallOptions;
///
/// tch_kernels::install_with(InstallOptions::new().only(["compact"]).except(["index"]))?;
/// assert!(tch_kernels::is_installed());
/// # Ok::<(), tch_kernels::Error>(())
/// ```
///
/// # Errors
///
/// A name is unknown, in which case the error lists the known ones. What was installed stays so.
pub fn install_with(options: InstallOptions) -> Result<()> {
    switch_on("install_with", &options)
}

fn switch_on(op: &'static str, options: &InstallOptions) -> Result<()> {
    let choice = options.resolve().map_err(|message| Error::invalid(op, message))?;
    ffi::install(&choice.is_chosen, choice.fuses, choice.verifies).in_op(op)
}

/// Chooses the ops that [`fuse`](crate::fuse()) serves while none are installed.
pub(crate) fn choose_defaults(op: &'static str) -> Result<()> {
    static CHOSEN: LazyLock<Result<(), String>> =
        LazyLock::new(|| set_defaults(&InstallOptions::new()));
    CHOSEN.clone().map_err(|message| Error::invalid(op, message))
}

pub(crate) fn set_defaults(options: &InstallOptions) -> Result<(), String> {
    let choice = options.resolve()?;
    ffi::set_default_choice(&choice.is_chosen, choice.fuses, choice.verifies);
    Ok(())
}

/// Sends stock calls to aten's own kernels again. This crate's functions are not affected.
pub fn uninstall() {
    ffi::uninstall();
}

/// Whether [`install`] or [`install_with`] has been called, with no [`uninstall`] since.
pub fn is_installed() -> bool {
    ffi::is_installed()
}

/// Has the self-check run on any GPU, for the tests. It must come before any op is installed.
#[doc(hidden)]
pub fn take_gpus_for_untested() {
    ffi::take_gpus_for_untested();
}

/// The ops that the self-check has compared with aten's, for the tests.
#[doc(hidden)]
pub fn self_checked_ops() -> Result<Vec<String>> {
    ffi::self_checked_ops().in_op("self_checked_ops")
}
