//! Selections of a fixed size, whose true length stays on the device.

use cxx::{CxxVector, UniquePtr};
use tch::Tensor;

use crate::Pending;
use crate::bridge::{exactly, ffi, owned_all, raw};
use crate::error::{Error, InOp, Result};

/// Selected rows followed by padding, with their count on the device.
///
/// If more were selected than fit, [`values`](Self::values) holds the first of them, and every
/// way of reading the selection whole reports [`Error::Overflow`]. Like any GPU tensor, it is
/// ready only in the order of the stream that made it.
#[derive(Debug)]
pub struct Padded {
    values: Tensor,
    count: Tensor,
}

impl Padded {
    pub(crate) fn from_bridge(tensors: UniquePtr<CxxVector<ffi::Tensor>>) -> Self {
        let [values, count] = exactly(owned_all(tensors));
        Self { values, count }
    }

    /// The selected rows and then the padding: `capacity` rows in all.
    pub fn values(&self) -> &Tensor {
        &self.values
    }

    /// How many rows were selected, as a 0-dim `i64` on the device. It may exceed the capacity.
    pub fn count(&self) -> &Tensor {
        &self.count
    }

    /// A view of the selected rows alone.
    ///
    /// Waits for the current stream. Cannot be captured.
    pub fn trim(&self) -> Result<Tensor> {
        const OP: &str = "Padded::trim";
        let count = ffi::read_count(raw(&self.values), raw(&self.count)).in_op(OP)?;
        selected_rows(OP, &self.values, count)
    }

    /// Downloads the selected rows alone. An overflow is reported when the result is waited for.
    ///
    /// Does not wait. Cannot be captured. No GPU scratch. Only the selected rows cross PCIe,
    /// into a cached pinned block with room for `capacity`.
    pub fn to_host(&self) -> Result<Pending<Tensor>> {
        const OP: &str = "Padded::to_host";
        let queued = ffi::padded_to_host(raw(&self.values), raw(&self.count)).in_op(OP)?;
        Ok(Pending::new(queued, |tensors| {
            let [values, count] = exactly(tensors);
            selected_rows(OP, &values, count.f_int64_value(&[]).in_op(OP)?)
        }))
    }
}

fn selected_rows(op: &'static str, values: &Tensor, count: i64) -> Result<Tensor> {
    let capacity = values.size()[0];
    if count > capacity {
        return Err(Error::Overflow { count, capacity });
    }
    values.f_narrow(0, 0, count).in_op(op)
}
