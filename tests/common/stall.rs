//! Holding a stream up, so that a race or a wait shows every time.

use super::{GPU, Stream, library_function, tch, tk};

/// Work that keeps the current stream busy for about a fifth of a second.
pub struct Stall(tk::Event);

impl Stall {
    pub fn start() -> Self {
        Self::times(1)
    }

    /// A stall that is `factor` times as long.
    pub fn times(factor: i64) -> Self {
        const CYCLES: i64 = 400_000_000;
        let stream = Stream::current(GPU).unwrap();
        // SAFETY: the symbol is `void at::cuda::sleep(int64_t)`.
        let sleep: extern "C" fn(i64) = unsafe { library_function(c"_ZN2at4cuda5sleepEl") };
        sleep(factor * CYCLES);
        Self(stream.record().unwrap())
    }

    pub fn is_running(&self) -> bool {
        !self.0.is_done().unwrap()
    }
}

pub fn synchronize() {
    tch::Cuda::synchronize(0);
}

/// Runs `op` behind a stall, and says whether it returned while the stall still ran.
///
/// `op` runs once beforehand, because CUDA may wait while it loads a kernel for its first launch.
pub fn behind_stall<R>(mut op: impl FnMut() -> R) -> (R, bool) {
    let warm_up = op();
    synchronize();
    drop(warm_up);
    let stall = Stall::start();
    let result = op();
    (result, stall.is_running())
}

#[track_caller]
pub fn assert_does_not_wait<R>(op: impl FnMut() -> R) -> R {
    let (result, returned_early) = behind_stall(op);
    assert!(returned_early, "the call waited for the GPU");
    result
}
