//! Numbers as arguments.

use crate::bridge::ffi::{ScalarArg, ScalarKind};

/// A number or bool to write into a tensor. Integers stay exact, and a value that the tensor's
/// dtype cannot hold is an error.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Scalar(pub(crate) ScalarArg);

impl From<i64> for Scalar {
    fn from(integer: i64) -> Self {
        Self(ScalarArg { kind: ScalarKind::Integer, integer, real: 0.0 })
    }
}

impl From<i32> for Scalar {
    fn from(integer: i32) -> Self {
        i64::from(integer).into()
    }
}

impl From<f64> for Scalar {
    fn from(real: f64) -> Self {
        Self(ScalarArg { kind: ScalarKind::Real, integer: 0, real })
    }
}

impl From<f32> for Scalar {
    fn from(real: f32) -> Self {
        f64::from(real).into()
    }
}

impl From<bool> for Scalar {
    fn from(truth: bool) -> Self {
        Self(ScalarArg { kind: ScalarKind::Bool, integer: truth.into(), real: 0.0 })
    }
}
