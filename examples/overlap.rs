//! Downloads each step's result while the next step computes.

mod common;

use anyhow::{Result, ensure};
use common::{pick_device, timed};
use tch_kernels::tch::{Device, Kind, Tensor};
use tch_kernels::{Pending, Stream};

const STEPS: i64 = 20;

/// Starts a download on `side`, if there is a GPU, so that the current stream can go on computing.
fn download(t: &Tensor, side: Option<&Stream>) -> tch_kernels::Result<Pending<Tensor>> {
    let Some(side) = side else { return tch_kernels::to_host(t) };
    side.wait(&Stream::current(side.device())?.record()?)?;
    side.scope(|| tch_kernels::to_host(t))
}

fn main() -> Result<()> {
    let device = pick_device();
    let width = if device.is_cuda() { 3072 } else { 256 };
    let weights = Tensor::randn([width, width], (Kind::Float, device));
    let compute = |step: i64| (&weights + step).matmul(&weights).tanh();
    let digest = |host: Tensor| host.get(0).sum(Kind::Double).double_value(&[]);

    let blocking: Vec<f64> = timed("blocking: to(Device::Cpu)", device, || {
        Ok((0..STEPS).map(|step| digest(compute(step).to(Device::Cpu))).collect())
    })?;

    let side = device.is_cuda().then(|| Stream::new(device)).transpose()?;
    let overlapped = timed("overlapped: to_host on a side stream", device, || {
        let mut digests = Vec::new();
        let mut in_flight = download(&compute(0), side.as_ref())?;
        for step in 1..STEPS {
            let next = download(&compute(step), side.as_ref())?;
            digests.push(digest(std::mem::replace(&mut in_flight, next).wait()?));
        }
        digests.push(digest(in_flight.wait()?));
        Ok(digests)
    })?;

    ensure!(overlapped == blocking, "the results differ");
    println!("The results are equal.");
    Ok(())
}
