//! Runs one program eagerly, under `fuse` and under `Graphed`.

use crate::common::*;
use crate::fusion::fuse_on;

/// Enough for a plan to be deferred, captured and replayed.
pub const CALLS: i64 = 10;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Way {
    Eager,
    Fuse,
    Graphed,
}

pub type Function<'f> = Box<dyn FnMut(&[&Tensor]) -> Vec<Tensor> + 'f>;

impl Way {
    pub fn wrap<'f>(self, mut f: impl FnMut(&[Tensor]) -> Vec<Tensor> + 'f) -> Function<'f> {
        let handles = |ts: &[&Tensor]| Vec::from_iter(ts.iter().map(|t| t.shallow_clone()));
        let mut call: Function = match self {
            Way::Eager => Box::new(move |inputs| f(&handles(inputs))),
            Way::Fuse => Box::new(move |inputs| tk::fuse(|| f(&handles(inputs))).unwrap()),
            Way::Graphed => {
                let mut graphed = Graphed::new(move |inputs| anyhow::Ok(f(inputs)));
                Box::new(move |inputs| graphed.call(inputs).unwrap())
            }
        };
        Box::new(move |inputs| (call(inputs), tk::wait_for_kernels()).0)
    }

    /// The results of `CALLS` calls of `f`, each on the input that `input` makes for its number.
    pub fn repeat(
        self,
        mut input: impl FnMut(i64) -> Tensor,
        mut f: impl FnMut(&Tensor) -> Vec<Tensor>,
    ) -> Vec<Tensor> {
        let mut call = self.wrap(|inputs| f(&inputs[0]));
        (0..CALLS).flat_map(|number| call(&[&input(number)])).collect()
    }
}

/// Has `fuse` defer the ops on `device`, with no graphs left from other tests. It fuses none, so that
/// a few ops are worth a graph.
pub fn defer_on(device: Device) {
    tk::testing::defer_on_cpu(device == CPU);
    tk::testing::set_defaults(&tk::InstallOptions::new().except(["fusion"])).unwrap();
    tk::memory::empty_cache();
}

/// How many ops `work` has deferred, and how many of them were replayed.
pub fn counted<R>(work: impl FnOnce() -> R) -> (R, u64, u64) {
    let before = tk::fuse_stats();
    let result = work();
    let after = tk::fuse_stats();
    assert_eq!(after.failed_captures, before.failed_captures, "captures that failed");
    (result, after.deferred - before.deferred, after.replayed - before.replayed)
}

/// Asserts that the program gives the same bits in each way, unfused and fused, and that ops were deferred, and on a
/// GPU replayed. Returns its eager results.
#[track_caller]
pub fn assert_alike(device: Device, program: impl Fn(Way) -> Vec<Tensor>) -> Vec<Tensor> {
    compare(device, device.is_cuda(), program)
}

/// The same for a program that leaves nothing to replay.
#[track_caller]
pub fn assert_deferred_alike(device: Device, program: impl Fn(Way) -> Vec<Tensor>) -> Vec<Tensor> {
    compare(device, false, program)
}

#[track_caller]
fn compare(device: Device, replays: bool, program: impl Fn(Way) -> Vec<Tensor>) -> Vec<Tensor> {
    defer_on(device);
    let run = |way| {
        tch::manual_seed(7);
        program(way)
    };
    let expected = run(Way::Eager);
    for (way, fuses) in [(Way::Graphed, false), (Way::Fuse, false), (Way::Fuse, true)] {
        if fuses {
            fuse_on(device);
        }
        let (results, deferred, replayed) = counted(|| run(way));
        assert_eq!(results.len(), expected.len(), "{way:?}");
        for (at, (ours, eager)) in results.iter().zip(&expected).enumerate() {
            assert_same_bits(&ours.detach(), &eager.detach(), (way, fuses, at));
        }
        assert!(deferred > 0, "{way:?} deferred nothing: {}", tk::fuse_stats());
        assert!(
            replayed > 0 || !replays || fuses,
            "{way:?} replayed nothing: {}",
            tk::fuse_stats()
        );
    }
    defer_on(device);
    expected
}

/// A copy of `t`, by enough ops to be worth a graph.
pub fn slow_copy(t: &Tensor) -> Tensor {
    t.neg().neg().neg().neg()
}

pub fn floats(size: &[i64], device: Device) -> Tensor {
    Tensor::randn(size, (Kind::Float, device))
}

pub fn range(length: i64, device: Device) -> Tensor {
    Tensor::arange(length, (Kind::Float, device))
}

pub fn last(results: &[Tensor]) -> Vec<f32> {
    values(&results.last().unwrap().detach())
}
