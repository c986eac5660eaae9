//! Writing consecutive values where a mask selects.

use tch::Tensor;

use crate::bridge::{ffi, raw};
use crate::error::{InOp, Result};

/// Writes consecutive elements of `source` to the places in `t` where `mask` is true, like
/// [`Tensor::masked_scatter_`].
///
/// If `source` has fewer elements than `t`, this waits for the count and cannot be captured.
/// Otherwise it does not wait, and can be. Scratch is about one bit per element.
///
/// # Errors
///
/// A `source` that is too short is an error, and leaves `t` unchanged.
pub fn masked_scatter_(t: &mut Tensor, mask: &Tensor, source: &Tensor) -> Result<()> {
    ffi::masked_scatter_(raw(t), raw(mask), raw(source)).in_op("masked_scatter_")
}
