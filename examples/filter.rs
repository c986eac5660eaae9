//! A filtering loop that stalls on every step, then with no wait, then as a replayed graph.
//!
//! Each step moves some particles, finds those that are far out, and adds up their indices.

mod common;

use anyhow::{Result, ensure};
use common::{pick_device, timed};
use tch_kernels::Graph;
use tch_kernels::tch::{Kind, Tensor};

const STEPS: usize = 500;
const PARTICLES: i64 = 1 << 16;

fn main() -> Result<()> {
    let device = pick_device();
    let start = Tensor::rand([PARTICLES], (Kind::Float, device));
    let (positions, total) = (start.copy(), Tensor::zeros([], (Kind::Int64, device)));

    let far_out = || positions.shallow_clone().f_add_scalar_(0.37)?.f_frac_()?.f_gt(0.9);
    let add = |indices: &Tensor| total.shallow_clone().f_add_(&indices.sum(None)).map(drop);
    let run = |step: &mut dyn FnMut() -> tch_kernels::Result<()>| {
        positions.shallow_clone().copy_(&start);
        let _ = total.shallow_clone().zero_();
        (0..STEPS).try_for_each(|_| step())?;
        Ok(total.int64_value(&[]))
    };
    // With room for every particle the list cannot overflow. Clamping turns its padding into 0.
    let mut padded_step =
        || Ok(add(&tch_kernels::nonzero_padded(&far_out()?, PARTICLES)?.values().clamp_min(0))?);

    let stock = timed("stock nonzero: waits on every step", device, || {
        run(&mut || Ok(add(&far_out()?.nonzero())?))
    })?;
    let padded = timed("nonzero_padded: never waits", device, || run(&mut padded_step))?;
    ensure!(padded == stock, "the results differ");

    if device.is_cuda() {
        let (mut graph, ()) = Graph::capture(device, padded_step)?;
        let replayed =
            timed("the same, replayed as a graph", device, || run(&mut || graph.replay()))?;
        ensure!(replayed == stock, "the results differ");
    }
    println!("The results are equal.");
    Ok(())
}
