//! An optimizer's configuration, and the range of each number in it.

use std::fmt::Debug;

use tch::nn;

use crate::bridge::ffi::{Algorithm, ConfigArg, Setting};
use crate::error::{Error, Result};

/// One of tch's [`Sgd`](nn::Sgd), [`Adam`](nn::Adam) and [`AdamW`](nn::AdamW), as
/// [`Optimizer::new`](crate::Optimizer::new) takes it.
#[derive(Clone, Copy, Debug)]
pub struct OptimizerConfig(pub(super) ConfigArg);

impl From<nn::Sgd> for OptimizerConfig {
    fn from(nn::Sgd { momentum, dampening, wd, nesterov }: nn::Sgd) -> Self {
        Self(ConfigArg {
            algorithm: Algorithm::Sgd,
            momentum,
            weight_decay: wd,
            dampening,
            nesterov,
            beta2: 0.0,
            eps: 0.0,
            amsgrad: false,
        })
    }
}

impl From<nn::Adam> for OptimizerConfig {
    fn from(nn::Adam { beta1, beta2, wd, eps, amsgrad }: nn::Adam) -> Self {
        Self(ConfigArg {
            algorithm: Algorithm::Adam,
            momentum: beta1,
            weight_decay: wd,
            dampening: 0.0,
            nesterov: false,
            beta2,
            eps,
            amsgrad,
        })
    }
}

impl From<nn::AdamW> for OptimizerConfig {
    fn from(nn::AdamW { beta1, beta2, wd, eps, amsgrad }: nn::AdamW) -> Self {
        let Self(adam) = nn::Adam { beta1, beta2, wd, eps, amsgrad }.into();
        Self(ConfigArg { algorithm: Algorithm::AdamW, ..adam })
    }
}

/// The order of a group's settings, on the GPU and in a file.
pub(super) const SETTINGS: [Setting; 3] = [Setting::Lr, Setting::Momentum, Setting::WeightDecay];

impl OptimizerConfig {
    pub(super) fn is_sgd(&self) -> bool {
        self.0.algorithm == Algorithm::Sgd
    }

    pub(super) fn check(&self, op: &'static str, lr: f64) -> Result<()> {
        let ConfigArg { momentum, weight_decay, dampening, nesterov, beta2, eps, .. } = self.0;
        for (setting, value) in SETTINGS.into_iter().zip([lr, momentum, weight_decay]) {
            self.check_setting(op, setting, value)?;
        }
        require_finite(op, "dampening", dampening)?;
        require_fraction(op, "beta2", beta2)?;
        require_finite(op, "eps", eps)?;
        if nesterov && (momentum == 0.0 || dampening != 0.0) {
            let message = format!(
                "`nesterov` needs a momentum and no dampening, but they are {momentum} and {dampening}"
            );
            return Err(Error::invalid(op, message));
        }
        Ok(())
    }

    pub(super) fn check_setting(
        &self,
        op: &'static str,
        setting: Setting,
        value: f64,
    ) -> Result<()> {
        match setting {
            Setting::Lr => require_finite(op, "lr", value),
            Setting::Momentum if self.is_sgd() => require_finite(op, "momentum", value),
            Setting::Momentum => require_fraction(op, "beta1", value),
            _ => require_finite(op, "weight_decay", value),
        }
    }
}

/// A limit for clipping. One beyond f32 becomes infinite, and clips nothing.
pub(super) fn checked_max(op: &'static str, max: f64) -> Result<f64> {
    require(op, "max", max, max >= 0.0, "at least 0")?;
    Ok(if max > f32::MAX.into() { f64::INFINITY } else { max })
}

fn require_finite(op: &'static str, name: &str, value: f64) -> Result<()> {
    require(
        op,
        name,
        value,
        (0.0..=f32::MAX.into()).contains(&value),
        "at least 0 and finite in f32",
    )
}

fn require_fraction(op: &'static str, name: &str, value: f64) -> Result<()> {
    require(op, name, value, (0.0..1.0).contains(&value), "at least 0 and under 1")
}

pub(super) fn require(
    op: &'static str,
    name: &str,
    value: impl Debug,
    holds: bool,
    range: &str,
) -> Result<()> {
    match holds {
        true => Ok(()),
        false => Err(Error::invalid(op, format!("`{name}` must be {range}, but is {value:?}"))),
    }
}
