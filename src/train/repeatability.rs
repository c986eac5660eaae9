//! What a run needs to give the same bits again.

use tch::{Device, Tensor};

use crate::bridge::{device_code, ffi, owned, raw};
use crate::error::{InOp, Result};

/// The state of the generator that random ops on `device` draw from, as bytes on the CPU. Does not
/// wait.
///
/// Save it with a checkpoint, so that dropout resumes with the same numbers. Each GPU has a
/// generator of its own, and so has the CPU. The bytes are those of PyTorch's `get_rng_state`.
///
/// ```
/// use tch_kernels::tch::{Device, Kind, Tensor};
///
/// let device = Device::cuda_if_available();
/// let state = tch_kernels::rng_state(device)?;
/// let first = Tensor::rand([8], (Kind::Float, device));
/// tch_kernels::set_rng_state(device, &state)?;
/// assert_eq!(first.rand_like(), first);
/// # Ok::<(), tch_kernels::Error>(())
/// ```
///
/// cuDNN's recurrent layers keep another state for the dropout between their layers, which this
/// leaves out.
pub fn rng_state(device: Device) -> Result<Tensor> {
    const OP: &str = "rng_state";
    ffi::rng_state(device_code(OP, device)?).in_op(OP).map(owned)
}

/// Brings back what [`rng_state`] gave, for later ops and replays. Neither can be captured in a
/// [`Graph`](crate::Graph).
///
/// # Errors
///
/// `state` is damaged, is not on the CPU, or is that of another kind of device. The generator is
/// unchanged then.
pub fn set_rng_state(device: Device, state: &Tensor) -> Result<()> {
    const OP: &str = "set_rng_state";
    ffi::set_rng_state(device_code(OP, device)?, raw(state)).in_op(OP)
}

/// Switches libtorch's deterministic mode, for the whole process.
///
/// Ops that add by atomics, such as `index_add_` and many backward ops, then take a slower way that
/// gives the same bits on every run. One that has no such way fails. An older libtorch also asks
/// for `CUBLAS_WORKSPACE_CONFIG=:4096:8` in the environment. A [`Graph`](crate::Graph)
/// keeps the choice that it was captured with.
pub fn set_deterministic(is_on: bool) {
    ffi::set_deterministic(is_on);
}
