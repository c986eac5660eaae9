//! Drop-ins that write one value everywhere.

use tch::{Device, Kind, Tensor};

use crate::Scalar;
use crate::bridge::{self, ffi, owned, raw};
use crate::error::{InOp, Result};

/// A new tensor of zeros, like [`Tensor::zeros`].
///
/// Does not wait. Can be captured. No scratch.
pub fn zeros(size: impl AsRef<[i64]>, options: (Kind, Device)) -> Result<Tensor> {
    const OP: &str = "zeros";
    ffi::zeros(size.as_ref(), bridge::options(OP, options)?).map(owned).in_op(OP)
}

/// A new tensor with `value` everywhere, like [`Tensor::full`].
///
/// Does not wait. Can be captured. No scratch.
pub fn full(
    size: impl AsRef<[i64]>,
    value: impl Into<Scalar>,
    options: (Kind, Device),
) -> Result<Tensor> {
    const OP: &str = "full";
    ffi::full(size.as_ref(), value.into().0, bridge::options(OP, options)?).map(owned).in_op(OP)
}

/// Sets every element of `t` to zero, like [`Tensor::zero_`].
///
/// Does not wait. Can be captured. No scratch.
pub fn zero_(t: &mut Tensor) -> Result<()> {
    ffi::zero_(raw(t)).in_op("zero_")
}

/// Sets every element of `t` to `value`, like [`Tensor::fill_`].
///
/// Does not wait. Can be captured. No scratch.
///
/// ```
/// # use tch_kernels::tch::{Device, Kind};
/// let t = tch_kernels::zeros([2, 2], (Kind::Int64, Device::cuda_if_available()))?;
/// tch_kernels::fill_(&mut t.select(1, 0), 7)?;
/// assert_eq!(Vec::<Vec<i64>>::try_from(&t)?, [[7, 0], [7, 0]]);
/// # Ok::<(), tch_kernels::Error>(())
/// ```
pub fn fill_(t: &mut Tensor, value: impl Into<Scalar>) -> Result<()> {
    ffi::fill_(raw(t), value.into().0).in_op("fill_")
}
