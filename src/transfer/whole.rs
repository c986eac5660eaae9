//! Whole tensors across PCIe, with no wait.

use tch::{Device, Tensor};

use crate::Pending;
use crate::bridge::{device_code, exactly, ffi, owned, owned_all, raw, raw_all};
use crate::error::{InOp, Result};

/// Starts a download of the value that `t` has at this point of the stream.
///
/// `t` may be dropped at once. It may be changed at once **only by work on that same stream**: the
/// download would pick up another stream's writes. For weights that go on training while a side
/// stream downloads them, use a [`VarStoreSnapshot`](crate::VarStoreSnapshot).
///
/// The result is detached from autograd, and lies in one of libtorch's cached pinned blocks, whose
/// sizes are powers of two. A CPU tensor is just copied.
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
/// dropped at once. [`HostTensor::to_device`](crate::HostTensor::to_device) saves that copy.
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

/// [`to_device`] of each tensor. Dense host tensors under 128 KiB share one transfer, through GPU
/// scratch of their joint size. Each result has a storage of its own.
///
/// ```
/// # use tch_kernels::tch::{Device, Tensor};
/// let (tokens, lengths) = (Tensor::from_slice(&[7_i64, 9, 4]), Tensor::from_slice(&[2, 1]));
/// let batch = tch_kernels::to_device_all(&[&tokens, &lengths], Device::cuda_if_available())?;
/// assert_eq!(batch[1].int64_value(&[0]), 2);
/// # Ok::<(), tch_kernels::Error>(())
/// ```
pub fn to_device_all(ts: &[&Tensor], device: Device) -> Result<Vec<Tensor>> {
    const OP: &str = "to_device_all";
    ffi::to_device_all(&raw_all(ts), device_code(OP, device)?).map(owned_all).in_op(OP)
}
