//! Makes, compares and sizes the tensors of a case.

use anyhow::{Result, ensure};
use tch_kernels::tch::{Kind, Tensor};

use super::GPU;

pub fn mask(size: impl AsRef<[i64]>, density: f64) -> Tensor {
    Tensor::rand(size.as_ref(), (Kind::Float, GPU)).lt(density)
}

/// Random values, none of them NaN.
pub fn random(size: impl AsRef<[i64]>, kind: Kind) -> Tensor {
    let mut t = Tensor::empty(size.as_ref(), (kind, GPU));
    match kind {
        Kind::Uint8 | Kind::Int64 => t.random_to_(200),
        _ => t.normal_(0.0, 1.0),
    }
}

pub fn assert_equal(ours: &Tensor, expected: &Tensor) -> Result<()> {
    ensure!(ours.to(GPU).equal(&expected.to(GPU)), "the result is wrong");
    Ok(())
}

/// The bytes of `t` in 32-byte sectors, the least that GPU memory moves, that `mask` selects from.
pub fn selected_bytes(t: &Tensor, mask: &Tensor) -> f64 {
    let per_sector = 32 / t.kind().elt_size_in_bytes() as i64;
    let sectors = mask.expand_as(t).reshape([-1, per_sector]).any_dim(1, false);
    32.0 * sectors.sum(Kind::Int64).double_value(&[])
}

pub fn bytes(t: &Tensor) -> f64 {
    (t.numel() * t.kind().elt_size_in_bytes()) as f64
}
