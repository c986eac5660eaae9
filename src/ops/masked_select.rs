//! Gathering the elements that a mask selects.

use tch::Tensor;

use crate::Padded;
use crate::bridge::{ffi, owned, owned_all, raw, raw_all};
use crate::error::{InOp, Result};

/// The elements of `t` where `mask` is true, in logical order, like [`Tensor::masked_select`].
///
/// Waits for the count alone, and returns while the values are still being written. Cannot be
/// captured; [`masked_select_padded`] can. Scratch is about one bit per element.
pub fn masked_select(t: &Tensor, mask: &Tensor) -> Result<Tensor> {
    ffi::masked_select(raw(t), raw(mask)).map(owned).in_op("masked_select")
}

/// [`masked_select`] of each tensor, with one wait for them all.
///
/// The dtypes may differ. Tensors that broadcast with `mask` to the same shape share one scan of
/// it. Cannot be captured. Scratch is about one bit per element of each such shape.
pub fn masked_select_all(ts: &[&Tensor], mask: &Tensor) -> Result<Vec<Tensor>> {
    ffi::masked_select_all(&raw_all(ts), raw(mask)).map(owned_all).in_op("masked_select_all")
}

/// [`masked_select`] into `capacity` elements, padded with 0, with the count left on the device.
///
/// Does not wait. Can be captured, and replayed on new data. Scratch is about one bit per element.
/// It has no gradient, so a `t` for which autograd would record it is an error.
pub fn masked_select_padded(t: &Tensor, mask: &Tensor, capacity: i64) -> Result<Padded> {
    ffi::masked_select_padded(raw(t), raw(mask), capacity)
        .map(Padded::from_bridge)
        .in_op("masked_select_padded")
}
