//! Drop-ins that pick between two values by a mask.

use tch::Tensor;

use crate::Scalar;
use crate::bridge::{ffi, owned, raw};
use crate::error::{InOp, Result};

/// `t` where `condition` is true and `other` elsewhere, like [`Tensor::where_self`].
///
/// Does not wait. Can be captured. Its only scratch is a converted copy of an operand whose dtype
/// is promoted, as in aten.
pub fn where_self(t: &Tensor, condition: &Tensor, other: &Tensor) -> Result<Tensor> {
    ffi::where_self(raw(t), raw(condition), raw(other)).map(owned).in_op("where_self")
}

/// `t` where `condition` is true and `other` elsewhere, like [`Tensor::where_scalarother`].
///
/// A float promotes an integer tensor. Waiting, capture and scratch are as for [`where_self`].
pub fn where_scalarother(
    t: &Tensor,
    condition: &Tensor,
    other: impl Into<Scalar>,
) -> Result<Tensor> {
    ffi::where_scalarother(raw(t), raw(condition), other.into().0)
        .map(owned)
        .in_op("where_scalarother")
}

/// A contiguous copy of `t` with `value` where `mask` is true, like [`Tensor::masked_fill`].
///
/// Does not wait. Can be captured. No scratch.
///
/// ```
/// # use tch_kernels::tch::{Device, Kind, Tensor};
/// # let device = Device::cuda_if_available();
/// let scores = Tensor::ones([2, 2], (Kind::Int64, device));
/// let future = Tensor::ones([2, 2], (Kind::Bool, device)).triu(1);
/// let causal = tch_kernels::masked_fill(&scores, &future, -9)?;
/// assert_eq!(Vec::<Vec<i64>>::try_from(&causal)?, [[1, -9], [1, 1]]);
/// # Ok::<(), tch_kernels::Error>(())
/// ```
pub fn masked_fill(t: &Tensor, mask: &Tensor, value: impl Into<Scalar>) -> Result<Tensor> {
    ffi::masked_fill(raw(t), raw(mask), value.into().0).map(owned).in_op("masked_fill")
}

/// Writes `value` to `t` where `mask` is true, like [`Tensor::masked_fill_`].
///
/// Does not wait. Can be captured. No scratch.
pub fn masked_fill_(t: &mut Tensor, mask: &Tensor, value: impl Into<Scalar>) -> Result<()> {
    ffi::masked_fill_(raw(t), raw(mask), value.into().0).in_op("masked_fill_")
}
