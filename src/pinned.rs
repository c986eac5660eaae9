//! Host memory that the GPU can reach directly.

use tch::{Kind, Tensor};

use crate::bridge::{ffi, kind_code, owned, raw};
use crate::error::{InOp, Result};

/// A host tensor of zeros, pinned as by [`pin_`].
///
/// It takes its own size in memory, where libtorch's pinned allocator rounds up to a power of two.
pub fn pinned_zeros(size: impl AsRef<[i64]>, kind: Kind) -> Result<Tensor> {
    const OP: &str = "pinned_zeros";
    ffi::pinned_zeros(size.as_ref(), kind_code(OP, kind)?).map(owned).in_op(OP)
}

/// Pins the whole storage of a host tensor in place, until it is freed or a resize moves it.
///
/// Pinning twice, or through two views, is fine. With no GPU this does nothing. Pinning is slow,
/// and freeing the storage waits for every GPU, so keep such tensors for long. Cannot be captured.
///
/// # Errors
///
/// [`Error::PinRefused`](crate::Error::PinRefused) if CUDA will not pin the memory, as with a
/// read-only mapping.
pub fn pin_(t: &Tensor) -> Result<()> {
    ffi::pin_(raw(t)).in_op("pin_")
}
