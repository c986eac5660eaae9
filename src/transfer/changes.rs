//! Sending only what changed.

use tch::Tensor;

use crate::Pending;
use crate::bridge::{exactly, ffi, raw};
use crate::error::{InOp, Result};

/// The elements that [`changes`] found, in host memory.
#[derive(Debug)]
#[non_exhaustive]
pub struct Changes {
    /// Their flat positions in logical order, ascending, as `i64`.
    pub indices: Tensor,
    /// Their new values.
    pub values: Tensor,
    /// How many more did not fit. The next call delivers them.
    pub remaining: i64,
}

/// Finds the elements whose bits differ between `current` and `base`, sends the first `capacity`
/// of them to the host, and brings `base` up to date for those alone.
///
/// `base` advances whether or not the result is read, so **dropping the result unread loses those
/// changes**. To recover, copy `current` in full to both `base` and the replica.
///
/// Does not wait. Cannot be captured. GPU scratch is 8 bytes per 65,536 elements. The result is in
/// cached pinned blocks with room for `capacity` changes.
///
/// ```
/// # use tch_kernels::tch::{Device, Kind, Tensor};
/// # let device = Device::cuda_if_available();
/// let current = Tensor::from_slice(&[0, 5, 0, 7]).to(device);
/// let (mut base, mut replica) = (current.zeros_like(), Tensor::from_slice(&[0; 4]));
/// loop {
///     let delta = tch_kernels::changes(&current, &mut base, 1)?.wait()?;
///     tch_kernels::copy_rows_(&mut replica, &delta.indices, &delta.values, ..)?;
///     if delta.remaining == 0 {
///         break;
///     }
/// }
/// assert_eq!(Vec::<i32>::try_from(&replica)?, [0, 5, 0, 7]);
/// # Ok::<(), tch_kernels::Error>(())
/// ```
pub fn changes(current: &Tensor, base: &mut Tensor, capacity: i64) -> Result<Pending<Changes>> {
    const OP: &str = "changes";
    let queued = ffi::changes(raw(current), raw(base), capacity).in_op(OP)?;
    Ok(Pending::new(queued, |tensors| {
        let [indices, values, total] = exactly(tensors);
        let total = total.f_int64_value(&[]).in_op(OP)?;
        let delivered = total.min(indices.size()[0]);
        Ok(Changes {
            indices: indices.f_narrow(0, 0, delivered).in_op(OP)?,
            values: values.f_narrow(0, 0, delivered).in_op(OP)?,
            remaining: total - delivered,
        })
    }))
}
