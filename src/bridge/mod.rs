//! The one bridge to C++, and the casts between tch's tensors and libtorch's.

mod declarations;

use cxx::{CxxVector, UniquePtr};
use tch::{Device, Kind, Tensor};

pub(crate) use self::declarations::ffi;
use crate::error::{Error, InOp, Result};

/// Borrows the `at::Tensor` inside a tch tensor.
pub(crate) fn raw(t: &Tensor) -> &ffi::Tensor {
    // SAFETY: a tch tensor owns a live heap `at::Tensor`, and the result borrows from it.
    unsafe { &*t.as_ptr().cast() }
}

pub(crate) fn raw_all<'a>(ts: &[&'a Tensor]) -> Vec<ffi::TensorArg<'a>> {
    ts.iter().map(|t| ffi::TensorArg { tensor: raw(t) }).collect()
}

pub(crate) fn owned(t: UniquePtr<ffi::Tensor>) -> Tensor {
    // SAFETY: the bridge returns a non-null `at::Tensor` made by `new`, which tch will `delete`.
    unsafe { Tensor::from_ptr(t.into_raw().cast()) }
}

pub(crate) fn owned_all(ts: UniquePtr<CxxVector<ffi::Tensor>>) -> Vec<Tensor> {
    // SAFETY: each element is a live `at::Tensor`, which tch only reads to make a new handle.
    let clone = |t: &ffi::Tensor| unsafe {
        Tensor::clone_from_ptr(std::ptr::from_ref(t).cast_mut().cast())
    };
    ts.iter().map(clone).collect()
}

/// The tensors of a bridge call that always returns `N` of them.
pub(crate) fn exactly<const N: usize>(ts: Vec<Tensor>) -> [Tensor; N] {
    ts.try_into().unwrap_or_else(|_| unreachable!("the bridge returns {N} tensors here"))
}

pub(crate) fn device_code(op: &'static str, device: Device) -> Result<i64> {
    match device {
        Device::Cpu => Ok(-1),
        Device::Cuda(index) => Ok(index.try_into().unwrap_or(i64::MAX)),
        other => Err(Error::invalid(op, format!("`device` must be Cpu or Cuda, but is {other:?}"))),
    }
}

/// libtorch's number for a dtype, which tch keeps to itself.
pub(crate) fn kind_code(op: &'static str, kind: Kind) -> Result<i32> {
    use Kind::*;
    const BY_CODE: [Kind; 16] = [
        Uint8,
        Int8,
        Int16,
        Int,
        Int64,
        Half,
        Float,
        Double,
        ComplexHalf,
        ComplexFloat,
        ComplexDouble,
        Bool,
        QInt8,
        QUInt8,
        QInt32,
        BFloat16,
    ];
    match (0..).zip(BY_CODE).find(|&(_, known)| known == kind) {
        Some((code, _)) => Ok(code),
        // Slower, but right for whatever kinds this version of tch has.
        None => Ok(ffi::kind_code(raw(&Tensor::f_empty([0], (kind, Device::Cpu)).in_op(op)?))),
    }
}

pub(crate) fn options(op: &'static str, (kind, device): (Kind, Device)) -> Result<ffi::OptionsArg> {
    Ok(ffi::OptionsArg { kind: kind_code(op, kind)?, device: device_code(op, device)? })
}
