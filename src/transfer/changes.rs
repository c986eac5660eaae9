//! Sending only what changed.

use tch::Tensor;

use crate::Pending;
use crate::bridge::{ffi, raw, raw_all};
use crate::error::{Error, InOp, Result};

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
    /// Of the tensor that they were found in, if that is known.
    size: Option<Vec<i64>>,
}

impl Changes {
    /// The changes that another process found and sent, with none remaining.
    pub fn new(indices: Tensor, values: Tensor) -> Self {
        Self { indices, values, remaining: 0, size: None }
    }

    /// Writes the values at their positions in `target`, which may be on any device and in any
    /// layout. The changes may then be dropped at once.
    ///
    /// Does not wait. Cannot be captured. For a `target` on a GPU it takes the size of the changes,
    /// both as scratch and in cached pinned blocks.
    ///
    /// # Errors
    ///
    /// Nothing is written if `target` has another dtype or shape than the tensor that changed, if
    /// the indices do not ascend within it, or if autograd would have to record the write.
    pub fn apply(&self, target: &mut Tensor) -> Result<()> {
        const OP: &str = "Changes::apply";
        if let Some(size) =
            self.size.as_ref().filter(|&size| target.defined() && *size != target.size())
        {
            let message = format!(
                "`target` must have the shape of the tensor that changed, {size:?}, but has {:?}",
                target.size()
            );
            return Err(Error::invalid(OP, message));
        }
        ffi::apply_changes(raw(target), raw(&self.indices), raw(&self.values)).in_op(OP)
    }

    /// From one tensor's part of what `find_changes` in cpp/ops/transfer/changes.h gives.
    fn assemble(op: &'static str, tensors: &[Tensor]) -> Result<Self> {
        let [indices, values, ranks, shape] = tensors else {
            unreachable!("the bridge returns four tensors for each")
        };
        let mut found = [0_i64; 2];
        ranks.f_copy_data(&mut found, 2).in_op(op)?;
        let [start, end] = found.map(|rank| rank.min(indices.size()[0]));
        Ok(Self {
            indices: indices.f_narrow(0, start, end - start).in_op(op)?,
            values: values.f_narrow(0, start, end - start).in_op(op)?,
            remaining: (found[1] - found[0]) - (end - start),
            size: Some(shape.size()),
        })
    }
}

/// Finds the elements whose bits differ between `current` and `base`, sends the first `capacity`
/// of them to the host, and brings `base` up to date for those alone.
///
/// If the result is dropped unread, as by a timeout, the next call with that `base` delivers its
/// elements again, with their values of that time. Until they have been read, that takes a bit of
/// the device's memory for each element of `base`.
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
///     delta.apply(&mut replica)?;
///     if delta.remaining == 0 {
///         break;
///     }
/// }
/// assert_eq!(Vec::<i32>::try_from(&replica)?, [0, 5, 0, 7]);
/// # Ok::<(), tch_kernels::Error>(())
/// ```
pub fn changes(current: &Tensor, base: &mut Tensor, capacity: i64) -> Result<Pending<Changes>> {
    const OP: &str = "changes";
    let mut receipt = ffi::new_receipt();
    let queued = ffi::changes(raw(current), raw(base), capacity, receipt.pin_mut()).in_op(OP)?;
    Ok(Pending::new(queued, |tensors| Changes::assemble(OP, &tensors)).with_receipt(receipt))
}

/// [`changes`] of each tensor against its base, behind one [`Pending`].
///
/// They are on one device, and may differ in shape and dtype. They share the `capacity`, which the
/// earlier tensors use first, so call again while any has changes [`remaining`](Changes::remaining).
/// The pinned blocks have room for `capacity` indices, and as many values of each dtype.
pub fn changes_all(
    currents: &[&Tensor],
    bases: &mut [Tensor],
    capacity: i64,
) -> Result<Pending<Vec<Changes>>> {
    const OP: &str = "changes_all";
    let bases = Vec::from_iter(bases.iter());
    let mut receipt = ffi::new_receipt();
    let queued =
        ffi::changes_all(&raw_all(currents), &raw_all(&bases), capacity, receipt.pin_mut());
    let assemble = |all: Vec<_>| all.chunks(4).map(|one| Changes::assemble(OP, one)).collect();
    Ok(Pending::new(queued.in_op(OP)?, assemble).with_receipt(receipt))
}
