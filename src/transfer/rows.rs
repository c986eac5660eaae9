//! Indexed rows between any two devices.

use std::ops::{Range, RangeFrom, RangeFull, RangeTo};

use tch::Tensor;

use crate::Padded;
use crate::bridge::ffi::{self, RowsArg, RowsKind};
use crate::bridge::{owned_all, raw};
use crate::error::{Error, InOp, Result};

/// Which rows of a tensor to copy, along its first dimension.
///
/// | From | Rows |
/// |---|---|
/// | `..`, `a..` | all from there on, or opposite a `Padded` the first `count` of those |
/// | `a..b`, `..b` | that range |
/// | `&[i64]` | those listed |
/// | `&Tensor` | those listed: 1-D, `i32` or `i64`, on any device |
/// | `&Padded` | the first `count` of its one column, with `count` read on the device |
#[derive(Clone, Debug)]
pub struct Rows<'a>(Choice<'a>);

#[derive(Clone, Debug)]
enum Choice<'a> {
    From(i64),
    Range(Range<i64>),
    Slice(&'a [i64]),
    Tensor(&'a Tensor),
    Padded(&'a Padded),
}

impl From<RangeFull> for Rows<'_> {
    fn from(_: RangeFull) -> Self {
        Self(Choice::From(0))
    }
}

impl From<RangeFrom<i64>> for Rows<'_> {
    fn from(range: RangeFrom<i64>) -> Self {
        Self(Choice::From(range.start))
    }
}

impl From<RangeTo<i64>> for Rows<'_> {
    fn from(range: RangeTo<i64>) -> Self {
        (0..range.end).into()
    }
}

impl From<Range<i64>> for Rows<'_> {
    fn from(range: Range<i64>) -> Self {
        Self(Choice::Range(range))
    }
}

impl<'a> From<&'a [i64]> for Rows<'a> {
    fn from(indices: &'a [i64]) -> Self {
        Self(Choice::Slice(indices))
    }
}

impl<'a, const N: usize> From<&'a [i64; N]> for Rows<'a> {
    fn from(indices: &'a [i64; N]) -> Self {
        indices.as_slice().into()
    }
}

impl<'a> From<&'a Vec<i64>> for Rows<'a> {
    fn from(indices: &'a Vec<i64>) -> Self {
        indices.as_slice().into()
    }
}

impl<'a> From<&'a Tensor> for Rows<'a> {
    fn from(indices: &'a Tensor) -> Self {
        Self(Choice::Tensor(indices))
    }
}

impl<'a> From<&'a Padded> for Rows<'a> {
    fn from(indices: &'a Padded) -> Self {
        Self(Choice::Padded(indices))
    }
}

impl<'a> Rows<'a> {
    /// `filler` is any tensor, for the fields that go unread.
    pub(crate) fn to_bridge(&self, filler: &'a Tensor) -> RowsArg<'a> {
        let (indices, count) = (raw(filler), raw(filler));
        let all = RowsArg { kind: RowsKind::From, start: 0, end: 0, slice: &[], indices, count };
        match self.0 {
            Choice::From(start) => RowsArg { start, ..all },
            Choice::Range(Range { start, end }) => {
                RowsArg { kind: RowsKind::Range, start, end, ..all }
            }
            Choice::Slice(slice) => RowsArg { kind: RowsKind::Slice, slice, ..all },
            Choice::Tensor(t) => RowsArg { kind: RowsKind::Tensor, indices: raw(t), ..all },
            Choice::Padded(padded) => {
                let (indices, count) = (raw(padded.values()), raw(padded.count()));
                RowsArg { kind: RowsKind::Padded, indices, count, ..all }
            }
        }
    }
}

/// `dst[dst_rows] = src[src_rows]` along the first dimension, with each on any device.
///
/// The kernel reads and writes [pinned](crate::pin_) tensors directly, in the order of their
/// addresses, on a few multiprocessors. With indices on the host, ranges of rows of 1 MiB or more go
/// by the copy engines instead. A pageable tensor passes through at most 24 MiB of pinned staging.
/// Two ranges are a plain copy. A row that `dst_rows` repeats gets the last of its sources, whole.
///
/// Waits, so the host side is safe to use on return; [`HostTensor`](crate::HostTensor)'s
/// `write_rows` and `read_rows` do not. Cannot be captured. GPU scratch is at most 56 bytes per
/// index, plus 65 KiB.
///
/// # Errors
///
/// No row is written if an index is negative or too large ([`Error::IndexOutOfRange`]), a `Padded`
/// has overflowed ([`Error::Overflow`]), the lists differ in length, the rows differ in shape or
/// dtype, `dst` overlaps itself or `src`, or autograd would have to record the copy.
///
/// ```
/// # use tch_kernels::tch::{Device, Kind, Tensor};
/// let mut table = tch_kernels::pinned_zeros([4, 2], Kind::Int)?;
/// let update = Tensor::from_slice2(&[[1, 2], [3, 4]]).to(Device::cuda_if_available());
/// tch_kernels::copy_rows_(&mut table, &[3, 1], &update, ..)?;
/// assert_eq!(Vec::<Vec<i32>>::try_from(&table)?, [[0, 0], [3, 4], [0, 0], [1, 2]]);
/// # Ok::<(), tch_kernels::Error>(())
/// ```
pub fn copy_rows_<'a>(
    dst: &mut Tensor,
    dst_rows: impl Into<Rows<'a>>,
    src: &Tensor,
    src_rows: impl Into<Rows<'a>>,
) -> Result<()> {
    const OP: &str = "copy_rows_";
    let (dst_rows, src_rows) = (dst_rows.into().to_bridge(src), src_rows.into().to_bridge(src));
    let done = ffi::copy_rows_(raw(dst), &dst_rows, raw(src), &src_rows).in_op(OP)?;
    owned_all(done.tensors).iter().try_for_each(|report| check_report(OP, report))
}

/// Reads the `RowFault` of cuda/transfer/rows.h that a finished copy left in `report`.
pub(crate) fn check_report(op: &'static str, report: &Tensor) -> Result<()> {
    let mut words = [0_i64; 4];
    report.f_copy_data(&mut words, 4).in_op(op)?;
    match words {
        [0, ..] => Ok(()),
        [1, position, index, rows] => Err(Error::IndexOutOfRange { position, index, rows }),
        [2, count, capacity, _] => Err(Error::Overflow { count, capacity }),
        [_, targets, sources, _] => Err(Error::invalid(
            op,
            format!(
                "both sides must list as many rows, but the target lists {targets} and the source {sources}"
            ),
        )),
    }
}
