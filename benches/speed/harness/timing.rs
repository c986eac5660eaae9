//! Measures the time and the memory of competing calls.

use std::time::{Duration, Instant};

use anyhow::Result;
use tch_kernels::memory;
use tch_kernels::tch::{Cuda, Kind, Tensor};

use super::GPU;

/// At least twice the L2 cache of any GPU that the kernels are built for.
const FLUSH_BYTES: i64 = 256 << 20;

/// Runs stock calls on our kernels.
pub fn installed<R>(calls: impl FnOnce() -> R) -> R {
    tch_kernels::install().expect("the overrides match this libtorch");
    let result = calls();
    tch_kernels::uninstall();
    result
}

pub struct Side<'a> {
    pub label: &'static str,
    call: Box<dyn FnMut() -> Result<()> + 'a>,
    /// Switching takes a microsecond, so it stays outside the timed loop.
    pub is_installed: bool,
}

impl<'a> Side<'a> {
    pub fn new<R>(label: &'static str, mut call: impl FnMut() -> Result<R> + 'a) -> Self {
        Self { label, call: Box::new(move || call().map(drop)), is_installed: false }
    }

    fn measure<R>(&mut self, measure: impl FnOnce(&mut dyn FnMut() -> Result<()>) -> R) -> R {
        if self.is_installed {
            installed(|| measure(&mut self.call))
        } else {
            measure(&mut self.call)
        }
    }

    /// From an idle GPU with a cold cache to finished work.
    fn seconds_per_call(&mut self, calls: u32) -> Result<f64> {
        flush_cache();
        self.measure(|call| {
            Cuda::synchronize(0);
            let start = Instant::now();
            (0..calls).try_for_each(|_| call())?;
            Cuda::synchronize(0);
            Ok(start.elapsed().as_secs_f64() / f64::from(calls))
        })
    }

    /// Outputs included.
    pub fn extra_gpu_bytes(&mut self) -> Result<u64> {
        memory::reset_peak(GPU)?;
        let before = memory::allocated(GPU)?;
        self.measure(|call| call())?;
        Ok(memory::peak(GPU)? - before)
    }
}

/// Pushes earlier calls' operands out of the GPU's cache. It only reads, so that it leaves no dirty
/// lines for the next call to write back.
fn flush_cache() {
    thread_local!(static BALLAST: Tensor = Tensor::ones([FLUSH_BYTES / 4], (Kind::Float, GPU)));
    BALLAST.with(|ballast| drop(ballast.sum(None)));
}

pub fn median(mut times: Vec<f64>) -> f64 {
    times.sort_by(f64::total_cmp);
    times[times.len() / 2]
}

/// Each side's median time. The order rotates, so that no side always inherits the same cache.
pub fn take_turns(sides: &mut [Side], calls: u32, budget: Duration) -> Result<Vec<f64>> {
    const MIN_ROUNDS: usize = 5;
    let mut samples = vec![Vec::new(); sides.len()];
    let start = Instant::now();
    for round in (0..).take_while(|&round| round < MIN_ROUNDS || start.elapsed() < budget) {
        let mut order: Vec<_> = (0..sides.len()).map(|at| (at + round / 2) % sides.len()).collect();
        if round % 2 == 1 {
            order.reverse();
        }
        for side in order {
            samples[side].push(sides[side].seconds_per_call(calls)?);
        }
    }
    Ok(samples.into_iter().map(median).collect())
}
