//! Keeps a host replica of changing bf16 weights current by sending only what changed.

mod common;

use anyhow::{Result, ensure};
use common::{pick_device, timed};
use tch_kernels::tch::{Device, Kind, Tensor};

fn main() -> Result<()> {
    let device = pick_device();
    let length = if device.is_cuda() { 1 << 28 } else { 1 << 20 };
    let initial = Tensor::randn([length], (Kind::BFloat16, device));
    // Two versions of the weights, which differ in 1% of their elements, take turns.
    let stepped = &initial + Tensor::rand([length], (Kind::Float, device)).lt(0.01);
    let versions = || [&stepped, &initial].into_iter().cycle().take(9);
    let new_replica = || -> Result<Tensor> {
        let mut replica = tch_kernels::pinned_zeros([length], Kind::BFloat16)?;
        replica.f_copy_(&initial)?;
        Ok(replica)
    };

    let (mut stock, mut base) = (new_replica()?, initial.copy());
    timed("stock: compare, nonzero, gather, download", device, || {
        for weights in versions() {
            let differs = weights.view_dtype(Kind::Int16).ne_tensor(&base.view_dtype(Kind::Int16));
            let indices = differs.nonzero().view([-1]);
            let values = weights.index_select(0, &indices);
            let _ = base.f_index_copy_(0, &indices, &values)?;
            let _ = stock.f_index_copy_(0, &indices.to(Device::Cpu), &values.to(Device::Cpu))?;
        }
        Ok(())
    })?;

    let (mut replica, mut base) = (new_replica()?, initial.copy());
    timed("tch_kernels::changes", device, || {
        for weights in versions() {
            loop {
                let delta = tch_kernels::changes(weights, &mut base, length / 64)?.wait()?;
                delta.apply(&mut replica)?;
                if delta.remaining == 0 {
                    break;
                }
            }
        }
        Ok(())
    })?;

    ensure!(replica.equal(&stock) && replica.equal(&stepped.to(Device::Cpu)), "the results differ");
    println!("The results are equal.");
    Ok(())
}
