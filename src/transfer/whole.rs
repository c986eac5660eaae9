//! Whole tensors across PCIe, with no wait.

use tch::{Device, Tensor};

use crate::Pending;
use crate::bridge::{device_code, exactly, ffi, owned, raw, raw_all};
use crate::error::{InOp, Result};

/// Starts a download of the value that `t` has at this point of the stream.
///
/// `t` may be changed or dropped at once. The result is detached from autograd, and lies in one of
/// libtorch's cached pinned blocks, whose sizes are powers of two. A CPU tensor is just copied.
///
/// Does not wait. Cannot be captured. No GPU scratch, whatever the layout.
///
/// ```
/// # use tch_kernels::tch::{Device, Kind, Tensor};
/// let loss = Tensor::ones([8], (Kind::Float, Device::cuda_if_available())).sum(None);
/// let pending = tch_kernels::to_host(&loss)?;
/// // ... queue the next step here ...
/// assert_eq!(pending.wait()?.double_value(&[]), 8.0);
/// # Ok::<(), tch_kernels::Error>(())
/// ```
pub fn to_host(t: &Tensor) -> Result<Pending<Tensor>> {
    let queued = ffi::to_host(raw(t)).in_op("to_host")?;
    Ok(Pending::new(queued, |tensors| {
        let [host] = exactly(tensors);
        Ok(host)
    }))
}

/// [`to_host`] of each tensor, behind one [`Pending`]. Small dense tensors share a launch.
pub fn to_host_all(ts: &[&Tensor]) -> Result<Pending<Vec<Tensor>>> {
    Ok(Pending::new(ffi::to_host_all(&raw_all(ts)).in_op("to_host_all")?, Ok))
}

/// A copy of `t` on `device`, through which gradients flow.
///
/// A host tensor, pinned or not, is first copied to a cached pinned block, so it may be changed or
/// dropped at once. [`HostTensor::read_rows`](crate::HostTensor::read_rows) saves that copy.
///
/// Does not wait. An upload cannot be captured. No GPU scratch.
///
/// # Errors
///
/// `t` is on a GPU and `device` is the CPU: that is [`to_host`].
pub fn to_device(t: &Tensor, device: Device) -> Result<Tensor> {
    const OP: &str = "to_device";
    ffi::to_device(raw(t), device_code(OP, device)?).map(owned).in_op(OP)
}
