//! Swaps blocks of a KV cache out to the host and back on a side stream, while decoding goes on.

mod common;

use anyhow::{Result, ensure};
use common::{pick_device, timed};
use tch_kernels::tch::{self, Device, Kind, Tensor};
use tch_kernels::{HostTensor, Stream};

/// A key and a value tensor for each of 32 layers.
const TENSORS: i64 = 64;
/// The first half is being decoded from. The second holds paused requests, and is swapped.
const BLOCKS: i64 = 64;
/// 16 tokens of 8 heads of 128.
const BLOCK: [i64; 2] = [16, 1024];
/// The blocks that go out in each step, and as many that come back.
const SWAPPED: i64 = 4;
const STEPS: i64 = 16;

fn new_cache(device: Device) -> Vec<Tensor> {
    tch::manual_seed(1);
    let size = [BLOCKS, BLOCK[0], BLOCK[1]];
    (0..TENSORS).map(|_| Tensor::randn(size, (Kind::BFloat16, device))).collect()
}

/// Attention over the running requests' blocks, layer after layer.
fn decode(cache: &[Tensor], query: Tensor) -> Tensor {
    let running = |t: &Tensor| t.narrow(0, 0, BLOCKS / 2).flatten(0, 1);
    cache.chunks(2).fold(query, |x, layer| {
        (x.matmul(&running(&layer[0]).tr()) / 32).softmax(-1, None).matmul(&running(&layer[1]))
    })
}

/// Scattered blocks, as a cache's allocator hands them out.
fn paused_blocks(turn: i64) -> Vec<i64> {
    (0..SWAPPED).map(|at| BLOCKS / 2 + (5 * turn + 7 * at) % (BLOCKS / 2)).collect()
}

/// Decodes, and in each step has `swap` send some blocks out and bring them back to other places.
fn serve(
    cache: &mut [Tensor],
    mut swap: impl FnMut(&mut [Tensor], &[i64], &[i64]) -> Result<()>,
) -> Result<Tensor> {
    let device = cache[0].device();
    let side = device.is_cuda().then(|| Stream::new(device)).transpose()?;
    let mut x =
        Tensor::ones([if device.is_cuda() { 64 } else { 1 }, BLOCK[1]], (Kind::BFloat16, device));
    for step in 0..STEPS {
        let mut swap = || swap(cache, &paused_blocks(2 * step), &paused_blocks(2 * step + 1));
        match &side {
            Some(side) => {
                // A block may leave only once the last step is done with it.
                side.wait(&Stream::current(device)?.record()?)?;
                side.scope(swap)?;
            }
            None => swap()?,
        }
        x = decode(cache, x);
    }
    Ok(x)
}

fn main() -> Result<()> {
    let device = pick_device();

    let mut untouched = new_cache(device);
    let expected = timed("decoding alone", device, || serve(&mut untouched, |_, _, _| Ok(())))?;

    // One gather for each tensor and one copy each way. A download that does not wait is pinned.
    let mut stock_cache = new_cache(device);
    let stock = timed("with stock swaps", device, || {
        serve(&mut stock_cache, |cache, out, back| {
            let upload = |t: &Tensor| t.to_device_(device, t.kind(), true, false);
            let [out, back] = [out, back].map(|blocks| upload(&Tensor::from_slice(blocks)));
            let blocks = Vec::from_iter(cache.iter().map(|t| t.index_select(0, &out)));
            let host =
                Tensor::stack(&blocks, 0).to_device_(Device::Cpu, Kind::BFloat16, true, false);
            for (t, blocks) in cache.iter_mut().zip(upload(&host).unbind(0)) {
                drop(t.index_copy_(0, &back, &blocks));
            }
            Ok(())
        })
    })?;

    let host = tch_kernels::pinned_zeros([SWAPPED, TENSORS, BLOCK[0], BLOCK[1]], Kind::BFloat16)?;
    let (mut cache, mut host) = (new_cache(device), HostTensor::new(host)?);
    let ours = timed("with write_rows_all and read_rows_all", device, || {
        serve(&mut cache, |cache, out, back| {
            host.write_rows_all(.., &Vec::from_iter(cache.iter()), out)?;
            host.read_rows_all(.., cache, back)?;
            Ok(host.check()?)
        })
    })?;

    ensure!(ours.equal(&expected) && stock.equal(&expected), "the decoded values differ");
    ensure!(cache.iter().zip(&stock_cache).all(|(a, b)| a.equal(b)), "the caches differ");
    println!("The results and the caches are equal.");
    Ok(())
}
