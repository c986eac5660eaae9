//! The main job: update the selected elements of a host tensor from its twin on the GPU.

mod common;

use anyhow::{Result, ensure};
use common::{pick_device, timed};
use tch_kernels::tch::{Device, Kind, Tensor};

fn main() -> Result<()> {
    let device = pick_device();
    let length = if device.is_cuda() { 1 << 26 } else { 1 << 22 };
    let src = Tensor::randn([length], (Kind::Float, device));
    let mask = Tensor::rand([length], (Kind::Float, device)).lt(0.01);
    println!("dst[mask] = src[mask] for 1% of {} MiB", (length * 4) >> 20);

    let mut stock = tch_kernels::pinned_zeros([length], Kind::Float)?;
    let _ = timed("stock: dst[mask.cpu()] = src[mask].cpu()", device, || {
        let values = src.f_masked_select(&mask)?.to(Device::Cpu);
        Ok(stock.f_index_put_(&[Some(mask.to(Device::Cpu))], &values, false)?)
    })?;

    let mut dst = tch_kernels::pinned_zeros([length], Kind::Float)?;
    timed("tch_kernels::masked_copy_", device, || {
        Ok(tch_kernels::masked_copy_(&mut dst, &mask, &src)?)
    })?;

    ensure!(dst.equal(&stock), "the results differ");
    println!("The results are equal.");
    Ok(())
}
