//! Our copies on any operands, checked and timed against the obvious ways to do them in stock tch.

use std::ops::Range;

use anyhow::Result;
use tch_kernels as tk;
use tch_kernels::tch::{Kind, Tensor};

use crate::harness::{GPU, Plan, assert_equal};
use crate::report::Row;

/// The least ratio for an op of our own.
const TARGET: f64 = 0.9;

/// `mask` has as many dimensions as `dst`.
pub fn masked_copy(case: Plan, dst: &Tensor, mask: &Tensor, src: &Tensor) -> Result<Row> {
    let ours = || Ok(tk::masked_copy_(&mut dst.shallow_clone(), mask, src)?);
    let blended = || src.to(GPU).where_self(&mask.to(GPU), &dst.to(GPU));
    let expected = blended();
    ours()?;
    assert_equal(dst, &expected)?;

    let on_gpu = || Ok(dst.shallow_clone().f_copy_(&blended())?);
    let by_index = || {
        let found = mask.to(GPU).nonzero();
        // A dimension that the mask is broadcast along is taken whole.
        let indices = |device| -> Vec<_> {
            let columns = found.to(device).unbind(1).into_iter().zip(mask.size());
            columns.map(|(column, size)| (size > 1).then_some(column)).collect()
        };
        let values = src.f_index(&indices(src.device()))?.to(dst.device());
        Ok(dst.shallow_clone().f_index_put_(&indices(dst.device()), &values, false)?)
    };
    let case = case.target(TARGET).ours(ours).baseline("where on GPU", on_gpu);
    // On denser masks indexing is far behind, and slow to time.
    let is_sparse = mask.to(GPU).mean(Kind::Float).double_value(&[]) < 0.2;
    if is_sparse && mask.numel() > 1 { case.baseline("index", by_index).run() } else { case.run() }
}

/// One side of a row copy.
pub enum Chosen {
    Range(Range<i64>),
    /// With no repeats if they are targets, for which stock tch has no defined result.
    Listed(Tensor),
}

impl Chosen {
    fn rows(&self) -> tk::Rows<'_> {
        match self {
            Self::Range(range) => range.clone().into(),
            Self::Listed(indices) => indices.into(),
        }
    }

    fn read(&self, t: &Tensor) -> Tensor {
        match self {
            Self::Range(range) => t.slice(0, range.start, range.end, 1),
            Self::Listed(indices) => t.index_select(0, &indices.to(t.device())),
        }
    }

    fn write(&self, t: &Tensor, rows: &Tensor) -> Result<()> {
        let device = t.device();
        match self {
            Self::Range(_) => self.read(t).f_copy_(rows)?,
            Self::Listed(indices) => {
                drop(t.shallow_clone().f_index_copy_(0, &indices.to(device), &rows.to(device))?);
            }
        }
        Ok(())
    }
}

pub fn copy_rows(
    case: Plan,
    (dst, targets): (&Tensor, &Chosen),
    (src, sources): (&Tensor, &Chosen),
) -> Result<Row> {
    let ours =
        || Ok(tk::copy_rows_(&mut dst.shallow_clone(), targets.rows(), src, sources.rows())?);
    ours()?;
    assert_equal(&targets.read(dst), &sources.read(src))?;
    let stock = || targets.write(dst, &sources.read(src));
    case.target(TARGET).ours(ours).baseline("index and copy", stock).run()
}

pub fn to_host(case: Plan, t: &Tensor) -> Result<Row> {
    let ours = || anyhow::Ok(tk::to_host(t)?.wait()?);
    let mut pinned = ours()?;
    assert_equal(&pinned, t)?;
    case.target(TARGET).ours(ours).baseline("pinned copy", || Ok(pinned.f_copy_(t)?)).run()
}
