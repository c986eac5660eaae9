//! What the tests share. A test that needs a GPU is `#[ignore]`d, and `cargo xtask test` includes
//! those where there is one. "stalled" in a name means that the test holds the GPU up on purpose,
//! and "huge" that it takes gigabytes: runs under a sanitizer leave both out.
#![allow(dead_code, unused_imports, unused_macros, reason = "each test binary uses its own part")]

mod any_tch;
mod compare;
mod data;
mod layouts;
mod process;
mod raw;
mod stall;

use std::fmt::Debug;
use std::panic;
use std::sync::{Mutex, MutexGuard, Once, PoisonError};

pub use any_tch::*;
pub use compare::*;
pub use data::*;
pub use layouts::*;
pub use process::*;
pub use raw::*;
pub use stall::*;
pub use tch_kernels as tk;
pub use tch_kernels::tch::{self, Device, Kind, Tensor};
pub use tch_kernels::{Error, Graph, Graphed, HostTensor, Stream, set_deterministic};

pub const CPU: Device = Device::Cpu;
pub const GPU: Device = Device::Cuda(0);

/// Tests take turns, because seeds, memory statistics and `install` belong to the whole process.
pub fn take_turn() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    let turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    // What the last test left to free in the background could hold up this one's CUDA calls.
    assert_eventually("the watchers end", || watcher_threads() == 0);
    tk::uninstall();
    tk::set_sync_debug_mode(tk::SyncDebugMode::Off);
    set_deterministic(false);
    tch::manual_seed(7);
    turn
}

/// Makes the tests `name::cpu` and `name::gpu` of each `fn name(device: Device)`. A name may have a
/// `#[cfg]`, such as `libtorch_from = "2.10"`, which the build script sets.
macro_rules! on_each_device {
    ($($(#[$only:meta])? $name:ident),+ $(,)?) => {$(
        // The function counts as used in a build that leaves its test out.
        const _: () = _ = $name;
        $(#[$only])?
        mod $name {
            use $crate::common::*;
            #[test]
            fn cpu() {
                let _turn = take_turn();
                super::$name(CPU);
            }
            #[test]
            #[ignore = "needs a GPU"]
            fn gpu() {
                let _turn = take_turn();
                super::$name(GPU);
            }
        }
    )+};
}

/// Makes the test `name::gpu` of each `fn name()`.
macro_rules! on_gpu {
    ($($(#[$only:meta])? $name:ident),+ $(,)?) => {$(
        // The function counts as used in a build that leaves its test out.
        const _: () = _ = $name;
        $(#[$only])?
        mod $name {
            #[test]
            #[ignore = "needs a GPU"]
            fn gpu() {
                let _turn = $crate::common::take_turn();
                super::$name();
            }
        }
    )+};
}

/// Runs `work` on another thread while this one captures.
pub fn beside_a_capture<R: Send>(work: impl FnOnce() -> R + Send) -> R {
    let captured =
        Graph::capture(GPU, || Ok(std::thread::scope(|scope| scope.spawn(work).join().unwrap())));
    captured.unwrap().1
}

/// Runs `op`, and asserts that our kernels served it on a GPU, and aten on the CPU.
#[track_caller]
pub fn served<R>(device: Device, op: impl FnOnce() -> tk::Result<R>) -> R {
    let before = tk::stats();
    let result = op().unwrap();
    let after = tk::stats();
    let calls = (after.kernel_calls - before.kernel_calls, after.fallbacks - before.fallbacks);
    assert_eq!(calls, if device.is_cuda() { (1, 0) } else { (0, 1) }, "(kernel calls, fall-backs)");
    result
}

/// Runs a stock call. One that fails while it holds a scalar panics even in its `f_` form, when
/// tch drops the scalar, so that is turned back into the error.
pub fn stock<R, E: From<tch::TchError>>(call: impl FnOnce() -> Result<R, E>) -> Result<R, E> {
    static QUIET: Once = Once::new();
    QUIET.call_once(|| {
        let report = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            if !panic.location().is_some_and(|at| at.file().ends_with("wrappers/scalar.rs")) {
                report(panic);
            }
        }));
    });
    panic::catch_unwind(panic::AssertUnwindSafe(call)).unwrap_or_else(|panic| {
        let Some((_, message)) =
            panic.downcast_ref::<String>().and_then(|text| text.split_once("Torch("))
        else {
            panic::resume_unwind(panic)
        };
        Err(tch::TchError::Torch(message.split("\\n").next().unwrap().to_owned()).into())
    })
}

/// Asserts that our op and aten's both fail, or both succeed with ours `served`.
#[track_caller]
pub fn alike<A, B>(
    device: Device,
    ours: impl FnOnce() -> tk::Result<A>,
    aten: Result<B, tch::TchError>,
    case: impl Debug,
) -> Option<(A, B)> {
    let before = tk::stats().kernel_calls;
    match (ours(), aten) {
        (Ok(ours), Ok(aten)) => {
            let kernel_calls = tk::stats().kernel_calls - before;
            assert_eq!(kernel_calls, u64::from(device.is_cuda()), "kernel calls for {case:?}");
            Some((ours, aten))
        }
        (Err(_), Err(_)) => None,
        (Ok(_), Err(error)) => panic!("only aten rejects {case:?}: {}", first_line(&error)),
        (Err(error), Ok(_)) => panic!("only we reject {case:?}: {error}"),
    }
}

pub fn first_line(error: &impl ToString) -> String {
    error.to_string().lines().next().unwrap_or_default().to_owned()
}

/// Asserts an `InvalidInput` whose text has each of `words`.
#[track_caller]
pub fn assert_invalid<T>(result: tk::Result<T>, words: &[&str]) {
    let error = error_with(result, words);
    assert!(matches!(error, Error::InvalidInput { .. }), "{error:?}");
}

/// The same for a `NotCapturable`.
#[track_caller]
pub fn assert_not_capturable<T>(result: tk::Result<T>, words: &[&str]) {
    let error = error_with(result, words);
    assert!(matches!(error, Error::NotCapturable { .. }), "{error:?}");
}

#[track_caller]
fn error_with<T>(result: tk::Result<T>, words: &[&str]) -> Error {
    let Err(error) = result else { panic!("accepted, but should fail with {words:?}") };
    for word in words {
        assert!(error.to_string().contains(word), "no {word:?} in: {error}");
    }
    error
}

/// Runs `op`, and returns how far GPU memory rose above where it began.
pub fn extra_gpu_bytes<R>(op: impl FnOnce() -> R) -> (R, u64) {
    tk::memory::reset_peak(GPU).unwrap();
    let before = tk::memory::allocated(GPU).unwrap();
    let result = op();
    (result, tk::memory::peak(GPU).unwrap() - before)
}

/// Tensors that leave less than 16 MiB of the GPU free.
pub fn fill_the_gpu() -> Vec<Tensor> {
    let all_of =
        |bytes| std::iter::from_fn(move || Tensor::f_empty([bytes], (Kind::Uint8, GPU)).ok());
    [1 << 33, 1 << 28, 1 << 24].into_iter().flat_map(all_of).collect()
}

/// Where a test puts a tensor.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Place {
    Pageable,
    Pinned,
    Gpu,
}

impl Place {
    /// With no GPU, "pinned" memory is plain, but it still comes from `pinned_zeros`.
    pub fn all(device: Device) -> &'static [Place] {
        &[Place::Pageable, Place::Pinned, Place::Gpu][..if device.is_cuda() { 3 } else { 2 }]
    }

    /// The place closest to `device`: the GPU's own memory, or with none pinned memory.
    pub fn near(device: Device) -> Self {
        *Self::all(device).last().unwrap()
    }

    pub fn device(self) -> Device {
        if self == Place::Gpu { GPU } else { CPU }
    }

    /// A contiguous copy of `t` here.
    pub fn copy(self, t: &Tensor) -> Tensor {
        let mut copy = match self {
            Place::Pinned => tk::pinned_zeros(t.size(), t.kind()).unwrap(),
            _ => Tensor::empty(t.size(), (t.kind(), self.device())),
        };
        copy.copy_(t);
        copy
    }
}
