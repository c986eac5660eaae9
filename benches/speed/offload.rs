//! Whole jobs across PCIe: swapping a KV cache's blocks, loading batches, and taking a checkpoint.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use tch_kernels::tch::{Cuda, Device, Kind, Tensor, nn};
use tch_kernels::{self as tk, HostTensor, Stream, VarStoreSnapshot};

use crate::harness::{Bench, GPU, Plan, assert_equal, random};
use crate::report::Row;
use crate::transfer::GROUP;

const TENSORS: i64 = 64;
/// A block is 32 KiB of each tensor.
const BLOCK: i64 = 16 << 10;

pub fn run(bench: &mut Bench) {
    bench.case(GROUP, "one block of 64 tensors to the host", |case| {
        swap_blocks(case.target(4.0), 1, true)
    });
    for (direction, to_host) in [("to the host", true), ("to the GPU", false)] {
        bench.case(GROUP, &format!("256 blocks of 64 tensors {direction}"), |case| {
            swap_blocks(case.target_of_floor(0.8), 256, to_host)
        });
    }
    bench.case(GROUP, "uploading a 38 MB pinned batch, CPU time", upload_a_batch);
    bench.case(GROUP, "a snapshot of 200 variables, 800 MiB, as a pause in training", snapshot);
}

/// Random blocks of a cache, and random places for them on the host.
struct Swap {
    cache: Vec<Tensor>,
    host: HostTensor,
    blocks: Vec<i64>,
    places: Vec<i64>,
}

impl Swap {
    fn new(count: i64) -> Result<Self> {
        let pick = || {
            Vec::try_from(
                Tensor::randperm(2 * count, (Kind::Int64, Device::Cpu)).narrow(0, 0, count),
            )
        };
        Ok(Self {
            cache: (0..TENSORS).map(|_| random([2 * count, BLOCK], Kind::BFloat16)).collect(),
            host: HostTensor::new(tk::pinned_zeros([2 * count, TENSORS, BLOCK], Kind::BFloat16)?)?,
            blocks: pick()?,
            places: pick()?,
        })
    }

    fn bytes(&self) -> f64 {
        (self.blocks.len() as i64 * TENSORS * BLOCK * 2) as f64
    }

    fn queue(&mut self, to_host: bool) -> Result<()> {
        Ok(match to_host {
            true => {
                self.host.write_rows_all(&self.places, &Vec::from_iter(&self.cache), &self.blocks)
            }
            false => self.host.read_rows_all(&self.places, &mut self.cache, &self.blocks),
        }?)
    }
}

/// tch's copy that does not wait. A download goes to a cached pinned block.
fn start_copy(t: &Tensor, device: Device) -> Tensor {
    t.to_device_(device, t.kind(), true, false)
}

/// The stock recipes move the same bytes, but to and from consecutive places, which is easier.
fn swap_blocks(case: Plan, count: i64, to_host: bool) -> Result<Row> {
    let mut swap = Swap::new(count)?;
    let cache = Vec::from_iter(swap.cache.iter().map(Tensor::shallow_clone));
    let (blocks, first) = (Tensor::from_slice(&swap.blocks).to(GPU), swap.blocks[0]);
    let gather =
        || Tensor::stack(&Vec::from_iter(cache.iter().map(|t| t.index_select(0, &blocks))), 0);
    let (expected, side) = (gather(), Stream::new(GPU)?);
    Cuda::synchronize(0);
    side.scope(|| swap.queue(true))?;
    let written = swap.host.tensor()?.index_select(0, &Tensor::from_slice(&swap.places));
    assert_equal(&written.transpose(0, 1), &expected)?;
    side.scope(|| {
        swap.cache.iter_mut().for_each(|t| drop(t.zero_()));
        swap.queue(false)?;
        assert_equal(&gather(), &expected)
    })?;

    let host = tk::pinned_zeros(expected.size(), Kind::BFloat16)?;
    let places = host.unbind(0);
    let scatter = |t: &Tensor, part: &Tensor| drop(t.shallow_clone().index_copy_(0, &blocks, part));
    let at_once = || {
        match to_host {
            true => drop(start_copy(&gather(), Device::Cpu)),
            false => cache
                .iter()
                .zip(start_copy(&host, GPU).unbind(0))
                .for_each(|(t, part)| scatter(t, &part)),
        }
        Ok(())
    };
    let tensor_by_tensor = || {
        for (t, place) in cache.iter().zip(&places) {
            match (to_host, count) {
                (true, 1) => drop(start_copy(&t.get(first), Device::Cpu)),
                (true, _) => drop(start_copy(&t.index_select(0, &blocks), Device::Cpu)),
                (false, _) => scatter(t, &start_copy(place, GPU)),
            }
        }
        Ok(())
    };
    let case = case.floor(0.0, swap.bytes()).ours(|| side.scope(|| swap.queue(to_host)));
    let case = case.baseline("one copy", at_once).baseline("a copy each", tensor_by_tensor);
    if !to_host || count > 1 {
        return case.run();
    }
    // A single block needs no gather.
    let views = || Vec::from_iter(cache.iter().map(|t| t.get(first)));
    case.also("views stacked", || Ok(start_copy(&Tensor::stack(&views(), 0), Device::Cpu))).run()
}

/// The time that each call keeps the CPU, from an idle GPU.
fn cpu_milliseconds<R>(mut call: impl FnMut() -> Result<R>) -> Result<Vec<f64>> {
    let mut time = |_| {
        Cuda::synchronize(0);
        let start = Instant::now();
        let _result = call()?;
        Ok(1e3 * start.elapsed().as_secs_f64())
    };
    (0..31).map(&mut time).collect()
}

fn upload_a_batch(case: Plan) -> Result<Row> {
    let images = random([64, 3, 224, 224], Kind::Float);
    let zeros = || tk::pinned_zeros(images.size(), Kind::Float);
    let (mut pinned, mut buffer) = (zeros()?, HostTensor::new(zeros()?)?);
    pinned.copy_(&images);
    buffer.copy_(&images)?;
    assert_equal(&buffer.to_device(GPU)?, &images)?;
    let ours = cpu_milliseconds(|| Ok(buffer.to_device(GPU)?))?;
    let stock = cpu_milliseconds(|| Ok(start_copy(&pinned, GPU)))?;
    Ok(case.target(1.0).allowance(Duration::from_micros(30)).measured(ours, "non-blocking", stock))
}

/// From the call until a step that follows it has read its loss.
fn snapshot(case: Plan) -> Result<Row> {
    let weights = nn::VarStore::new(GPU);
    let add = |at| weights.root().zeros_no_train(&format!("{at:03}"), &[1 << 20]).normal_(0.0, 1.0);
    let variables = Vec::from_iter((0..200).map(add));
    let read_loss = || variables[0].double_value(&[0]);
    let mut snapshot = VarStoreSnapshot::new(&weights)?;
    let ours = cpu_milliseconds(|| Ok(snapshot.take(&weights).map(|()| read_loss())?))?;
    let stock = cpu_milliseconds(|| {
        Ok((Vec::from_iter(variables.iter().map(|t| start_copy(t, Device::Cpu))), read_loss()))
    })?;
    let taken = snapshot.tensors()?;
    ensure!(taken.len() == variables.len(), "a variable is missing");
    taken.iter().zip(&variables).try_for_each(|((_, ours), t)| assert_equal(ours, t))?;
    Ok(case.measured(ours, "non-blocking copies", stock))
}
