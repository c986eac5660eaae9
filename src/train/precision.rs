//! Trading precision for speed on the GPU.

use tch::Kind;

use crate::bridge::{ffi, kind_code};
use crate::error::{Error, InOp, Result};

/// Runs `f` with this thread's matrix products and convolutions on the GPU cast to `kind`.
///
/// `kind` is `BFloat16` or `Half`, or `Float` to turn an outer autocast off. Ops that need f32,
/// such as softmax and losses, stay in it, and under `BFloat16` so do recurrent layers. CPU tensors
/// are left alone. Put the forward pass and the loss inside, and the backward pass after it. `Half`
/// gradients can underflow, and need [loss scaling](crate::Optimizer::with_loss_scaling).
/// `BFloat16` ones do not.
///
/// ```
/// use tch_kernels::tch::{Device, Kind, Tensor};
///
/// let x = Tensor::randn([64, 64], (Kind::Float, Device::cuda_if_available()));
/// let product = tch_kernels::autocast(Kind::BFloat16, || x.matmul(&x))?;
/// assert_eq!(product.kind() == Kind::BFloat16, x.device().is_cuda());
/// # Ok::<(), tch_kernels::Error>(())
/// ```
///
/// The earlier state comes back when `f` ends, by a panic too. A weight is cast at each use, so `f`
/// sees every update to it, and gives the same bits eagerly and in a graph. For inference that uses
/// each weight many times, cast the weights once instead, as with `VarStore::bfloat16`.
///
/// # Errors
///
/// Any other `kind`. Then `f` does not run.
pub fn autocast<R>(kind: Kind, f: impl FnOnce() -> R) -> Result<R> {
    const OP: &str = "autocast";
    if !matches!(kind, Kind::BFloat16 | Kind::Half | Kind::Float) {
        let message = format!("`kind` must be BFloat16, Half or Float, but is {kind:?}");
        return Err(Error::invalid(OP, message));
    }
    let _guard = ffi::begin_autocast(kind_code(OP, kind)?).in_op(OP)?;
    Ok(f())
}

/// Sets whether f32 matrix products, convolutions and recurrent layers may round their inputs to
/// TF32, for the whole process.
///
/// TF32 keeps 10 of f32's 23 bits of mantissa, and runs on the tensor cores of Ampere and later
/// GPUs. Until this is called, libtorch allows it for cuDNN's layers but not for matrix products.
/// A [`Graph`](crate::Graph) keeps the choice that it was captured with.
pub fn set_tf32(is_allowed: bool) {
    ffi::set_tf32(is_allowed);
}
