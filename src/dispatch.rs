//! Routing stock tch calls to our kernels.

use crate::bridge::ffi;
use crate::error::{InOp, Result};

/// Puts our kernels in libtorch's dispatcher, so that stock tch calls, other crates, backward
/// passes and TorchScript models use them.
///
/// It covers `fill_`, `zero_` (and so `zeros`, `full` and `zeros_like`), `where`, `masked_fill`,
/// `nonzero`, `nonzero_static`, `count_nonzero`, `masked_select`, `masked_scatter_`, and reading or
/// assigning through one boolean mask. Results, strides, errors and gradients stay aten's, and so
/// does the device-side assert for a `masked_scatter_` source that is too short. So do the
/// elements that an op writes, the memory that a result holds, and the rules for streams.
///
/// **Make the first call before other threads run ops**, because libtorch reads its table without
/// a lock. From then on this and [`uninstall`] only flip a switch, and are safe at any time. With
/// no GPU they succeed and change nothing.
///
/// ```
/// # use tch_kernels::tch::{Device, Kind, Tensor};
/// tch_kernels::install()?;
/// let t = Tensor::randn([64, 64], (Kind::Float, Device::cuda_if_available()));
/// let positive = t.masked_select(&t.gt(0.0));
/// # Ok::<(), tch_kernels::Error>(())
/// ```
pub fn install() -> Result<()> {
    ffi::set_installed(true).in_op("install")
}

/// Sends stock calls to aten's own kernels again. This crate's functions are not affected.
pub fn uninstall() {
    // Only the registration can fail, and switching off never runs it.
    let _ = ffi::set_installed(false);
}
