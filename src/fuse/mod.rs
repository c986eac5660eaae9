//! Running a function with its GPU work deferred. cpp/deferred/ is the engine, and src/fusion/ the compiler.

pub(crate) mod compiler;
mod graphed;
pub(crate) mod kernels;
pub(crate) mod nvrtc;
mod stats;
#[doc(hidden)]
pub mod testing;

use cxx::UniquePtr;

pub use self::graphed::Graphed;
pub use self::kernels::wait_for_kernels;
pub use self::stats::{FlushReason, FuseStats, fuse_stats};
use crate::bridge::ffi;
use crate::error::{InOp, Result};
use crate::install;

/// Runs `f` once, now, with its GPU work deferred. That work is on its streams when this returns.
///
/// ```
/// use tch_kernels::tch::{Device, Kind, Tensor, nn};
///
/// let weights = nn::VarStore::new(Device::cuda_if_available());
/// let layer = nn::linear(weights.root(), 64, 8, Default::default());
/// for _ in 0..10 {
///     let batch = Tensor::randn([4, 64], (Kind::Float, weights.device()));
///     let best = tch_kernels::fuse(|| batch.apply(&layer).relu().argmax(1, false))?;
///     assert_eq!(best.size(), [4]);
/// }
/// # Ok::<(), tch_kernels::Error>(())
/// ```
///
/// `f` may be any code, and cannot tell but by the clock. Its ops are queued, and launched when a
/// value is needed or enough have gathered. Pointwise ops, moves and row reductions are fused into
/// kernels that have aten's bits. Those [compile in the background](wait_for_kernels). A sequence that
/// keeps coming back, and is too small to keep the GPU busy, is replayed as a CUDA graph.
/// The ops that [`install`](crate::install) covers
/// run on our kernels, installed or not. With no GPU, `f` is simply called.
///
/// Calls may nest. Each thread keeps its own graphs, until it ends or
/// [`memory::empty_cache`](crate::memory::empty_cache) frees them. `docs/graphs.md` and `docs/fusion.md` have the details,
/// and [`fuse_stats`] shows what became of the ops.
///
/// If `f` panics, the ops that it has called still run, and grad mode and autocast are put back.
///
/// # Errors
///
/// Bad input fails the op that it is given to, as in eager code. But memory can run out when a
/// deferred op is launched. The ops after it are then lost, each later op of `f` fails, and so does
/// this call. Any use of a tensor that a lost op should have made is an error.
pub fn fuse<R>(f: impl FnOnce() -> R) -> Result<R> {
    const OP: &str = "fuse";
    within(OP, ffi::begin_scope().in_op(OP)?, f)
}

/// Calls `f` in a scope that has just begun. A panic drops the scope, which cleans up.
fn within<R>(
    op: &'static str,
    mut scope: UniquePtr<ffi::Scope>,
    f: impl FnOnce() -> R,
) -> Result<R> {
    install::choose_defaults(op)?;
    let result = f();
    scope.pin_mut().end().in_op(op)?;
    Ok(result)
}

/// The ops that this thread has deferred and not yet launched, a line for each. It is empty outside
/// [`fuse`]. The text is for people, and may change.
///
/// ```text
/// %0 = input of 32 B
/// %1: Float[2, 4] = aten::mul.Scalar(%0: Float[2, 4], 2.)
/// %1.1 = aten::relu_(%1: Float[4] at 16 B)
/// ```
///
/// `%1` is a tensor's memory, and `%1.1` is the same after its first change in place.
pub fn queued_ops() -> String {
    ffi::queued_ops()
}
