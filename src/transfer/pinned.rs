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
/// Pinning twice, or through two views, is fine. With no GPU this does nothing. Pinning is slow, so
/// keep such tensors for long. Cannot be captured.
///
/// Dropping the tensor does not wait: its memory is freed when the GPUs are next idle. If over
/// 1 GiB is waiting for that, pinning more first waits for them. The exception is memory that is
/// only borrowed, as by [`Tensor::from_blob`]. Its lender may free it right after the drop, so
/// that drop waits for the GPUs. While any thread captures a graph it cannot, and the lender has to
/// keep the memory until the capture ends.
///
/// # Errors
///
/// [`Error::PinRefused`](crate::Error::PinRefused) if CUDA will not pin the memory, as with a
/// read-only mapping.
pub fn pin_(t: &Tensor) -> Result<()> {
    ffi::pin_(raw(t)).in_op("pin_")
}
