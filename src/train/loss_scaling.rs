//! The rule by which an optimizer changes its loss scale.

use super::config::require;
use crate::bridge::ffi::ScalingArg;
use crate::error::Result;

/// The settings of [`Optimizer::with_loss_scaling`](crate::Optimizer::with_loss_scaling). The
/// defaults are those of PyTorch's `GradScaler`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct LossScaling {
    /// The first scale, 65,536 by default. A power of two adds no rounding error.
    pub initial: f64,
    /// Multiplies the scale after `interval` steps in a row, 2 by default.
    pub growth: f64,
    /// Multiplies it after each skipped step, 0.5 by default.
    pub backoff: f64,
    /// 2,000 by default.
    pub interval: i32,
}

impl Default for LossScaling {
    fn default() -> Self {
        Self { initial: 65_536.0, growth: 2.0, backoff: 0.5, interval: 2000 }
    }
}

/// Whether it and its inverse are both positive and finite in f32.
pub(super) fn is_scale(value: f64) -> bool {
    (f32::MIN_POSITIVE.into()..=f32::MAX.into()).contains(&value)
}

impl LossScaling {
    pub(super) fn checked(self, op: &'static str) -> Result<ScalingArg> {
        let Self { initial, growth, backoff, interval } = self;
        require(op, "initial", initial, is_scale(initial), "positive, within the range of f32")?;
        require(
            op,
            "growth",
            growth,
            growth >= 1.0 && growth.is_finite(),
            "at least 1 and finite",
        )?;
        require(op, "backoff", backoff, backoff > 0.0 && backoff <= 1.0, "over 0 and at most 1")?;
        require(op, "interval", interval, interval > 0, "positive")?;
        Ok(ScalingArg { initial, growth, backoff, interval })
    }
}
