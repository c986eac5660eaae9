//! Where the non-zero elements are, and how many.

use tch::Tensor;

use crate::Padded;
use crate::bridge::{ffi, owned, raw};
use crate::error::{InOp, Result};

/// The coordinates of the non-zero elements of `t`, one row each, like [`Tensor::nonzero`].
///
/// Waits for the count alone, and returns while the rows are still being written. Cannot be
/// captured; [`nonzero_padded`] can. Scratch is about one bit per element.
pub fn nonzero(t: &Tensor) -> Result<Tensor> {
    ffi::nonzero(raw(t)).map(owned).in_op("nonzero")
}

/// [`nonzero`] into `capacity` rows, padded with -1, with the count left on the device.
///
/// Does not wait. Can be captured, and replayed on new data. Scratch is about one bit per element.
///
/// ```
/// # use tch_kernels::tch::{Device, Tensor};
/// let t = Tensor::from_slice(&[0, 5, 0, 7]).to(Device::cuda_if_available());
/// let found = tch_kernels::nonzero_padded(&t, 3)?;
/// assert_eq!(Vec::<Vec<i64>>::try_from(found.values())?, [[1], [3], [-1]]);
/// assert_eq!(found.trim()?.size(), [2, 1]);
/// # Ok::<(), tch_kernels::Error>(())
/// ```
pub fn nonzero_padded(t: &Tensor, capacity: i64) -> Result<Padded> {
    ffi::nonzero_padded(raw(t), capacity).map(Padded::from_bridge).in_op("nonzero_padded")
}

/// The number of non-zero elements of `t`, like [`Tensor::count_nonzero`].
///
/// Does not wait. Can be captured. No scratch. A count along a dimension goes to aten, unless `t`
/// is of bool, u8 or i8.
pub fn count_nonzero(t: &Tensor, dim: impl Into<Option<i64>>) -> Result<Tensor> {
    ffi::count_nonzero(raw(t), dim.into().as_slice()).map(owned).in_op("count_nonzero")
}
