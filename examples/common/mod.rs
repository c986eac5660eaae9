//! What the examples share.

use std::time::Instant;

use anyhow::Result;
use tch_kernels::tch::{Cuda, Device};

/// The GPU if there is one. Says which.
pub fn pick_device() -> Device {
    println!("{}\n", tch_kernels::diagnose());
    let device = Device::cuda_if_available();
    if !device.is_cuda() {
        println!(
            "No GPU: running on the CPU, where every op goes through aten and none is timed.\n"
        );
    }
    device
}

/// Runs `work` once to warm up, then again against the clock, and prints the time. With no GPU it
/// runs once and prints no time, which would say nothing about the kernels.
pub fn timed<R>(label: &str, device: Device, mut work: impl FnMut() -> Result<R>) -> Result<R> {
    let Device::Cuda(index) = device else {
        println!("{label}");
        return work();
    };
    let finish = || Cuda::synchronize(index as i64);
    drop(work()?);
    finish();
    let start = Instant::now();
    let result = work()?;
    finish();
    println!("{label:<44}{:>10.2} ms", start.elapsed().as_secs_f64() * 1e3);
    Ok(result)
}
