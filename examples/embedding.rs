//! Trains an embedding table that lives in host memory, and fetches the next batch's rows on a
//! side stream while this batch computes.

mod common;

use anyhow::{Result, ensure};
use common::{pick_device, timed};
use tch_kernels::tch::{Device, Kind, Tensor};
use tch_kernels::{HostTensor, Stream};

const STEPS: i64 = 32;
const WIDTH: i64 = 128;

/// One gradient step on a batch of rows.
fn train(rows: &Tensor, projection: &Tensor) -> Tensor {
    let rows = rows.detach().set_requires_grad(true);
    let loss = rows.matmul(projection).tanh().square().sum(None);
    rows.detach() - Tensor::run_backward(&[loss], &[&rows], false, false).remove(0) * 0.01
}

/// Lets a side stream, if there is a GPU, fetch rows for the current one.
struct Prefetcher(Option<Stream>);

impl Prefetcher {
    fn start(&self, table: &mut HostTensor, batch: &Tensor) -> tch_kernels::Result<Tensor> {
        let mut fetch = || {
            let mut rows =
                Tensor::f_empty([batch.size()[0], WIDTH], (Kind::Float, batch.device()))?;
            table.read_rows(batch, &mut rows, ..).map(|()| rows)
        };
        match &self.0 {
            Some(side) => side.scope(fetch),
            None => fetch(),
        }
    }

    /// Makes `rows` safe to use on the current stream. The CPU does not wait.
    fn finish(&self, rows: &Tensor) -> tch_kernels::Result<()> {
        let Some(side) = &self.0 else { return Ok(()) };
        let current = Stream::current(side.device())?;
        current.wait(&side.record()?)?;
        current.keep_alive(rows)
    }
}

fn main() -> Result<()> {
    let device = pick_device();
    let table_rows = if device.is_cuda() { 1 << 20 } else { 1 << 13 };
    let projection = Tensor::randn([WIDTH, 1024], (Kind::Float, device)) / 12_i64;
    // Batches share no rows here. Where they do, a prefetched row misses the step before it.
    let batches = Tensor::randperm(table_rows, (Kind::Int64, device)).chunk(STEPS, 0);
    let mut stock = Tensor::randn([table_rows, WIDTH], (Kind::Float, Device::Cpu));
    let mut table = HostTensor::new(stock.copy())?;

    timed("stock: index_select and index_copy_", device, || {
        for batch in &batches {
            let batch = batch.to(Device::Cpu);
            let updated = train(&stock.index_select(0, &batch).to(device), &projection);
            let _ = stock.f_index_copy_(0, &batch, &updated.to(Device::Cpu))?;
        }
        Ok(())
    })?;

    let prefetcher = Prefetcher(device.is_cuda().then(|| Stream::new(device)).transpose()?);
    timed("HostTensor: read_rows and write_rows", device, || {
        let mut rows = prefetcher.start(&mut table, &batches[0])?;
        for (step, batch) in batches.iter().enumerate() {
            prefetcher.finish(&rows)?;
            let updated = train(&rows, &projection);
            if let Some(next) = batches.get(step + 1) {
                rows = prefetcher.start(&mut table, next)?;
            }
            table.write_rows(batch, &updated, ..)?;
        }
        Ok(())
    })?;

    ensure!(table.tensor()?.equal(&stock), "the results differ");
    println!("The results are equal.");
    Ok(())
}
