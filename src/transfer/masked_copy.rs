//! Masked copies between any two devices.

use tch::Tensor;

use crate::bridge::{ffi, raw};
use crate::error::{InOp, Result};

/// `dst = where(mask, src, dst)`, with each of the three on any device.
///
/// `mask` and `src` broadcast to the shape of `dst`. Each selected element keeps its position,
/// unlike in [`masked_scatter_`](crate::masked_scatter_). The kernel reads and writes
/// [pinned](crate::pin_) tensors directly, and only the cache lines that the mask selects. Pageable
/// tensors pass through at most 48 MiB of pinned staging, and under a sparse mask only their
/// selected elements do.
///
/// Waits if the operands are not all on one device, so the host side is safe to use on return;
/// [`HostTensor::masked_copy_`](crate::HostTensor::masked_copy_) does not. Can be captured if
/// they are all on one GPU. It takes no GPU scratch, but for up to 32 MiB to upload a host input that
/// is broadcast or lies in another order than `dst`.
///
/// # Errors
///
/// The shapes do not broadcast, `mask` is not bool, the dtypes differ, `dst` overlaps itself or
/// another operand, or autograd would have to record the copy.
///
/// ```
/// # use tch_kernels::tch::{Device, Kind, Tensor};
/// # let device = Device::cuda_if_available();
/// let src = Tensor::from_slice(&[7, 8, 9, 6]).to(device);
/// let mask = Tensor::from_slice(&[true, false, true, false]).to(device);
/// let mut dst = tch_kernels::pinned_zeros([4], Kind::Int)?;
/// tch_kernels::masked_copy_(&mut dst, &mask, &src)?;
/// assert_eq!(Vec::<i32>::try_from(&dst)?, [7, 0, 9, 0]);
/// # Ok::<(), tch_kernels::Error>(())
/// ```
pub fn masked_copy_(dst: &mut Tensor, mask: &Tensor, src: &Tensor) -> Result<()> {
    ffi::masked_copy_(raw(dst), raw(mask), raw(src)).in_op("masked_copy_")
}
