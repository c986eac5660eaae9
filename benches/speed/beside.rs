//! What a queued copy costs the work that runs beside it.

use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use tch_kernels::tch::{Cuda, Device, Kind, Tensor};
use tch_kernels::{self as tk, HostTensor, Stream};

use crate::harness::{Bench, GPU, Plan, bytes, random};
use crate::report::Row;
use crate::transfer::GROUP;

const TABLE_BYTES: i64 = 1 << 30;
const MOVED_BYTES: i64 = 128 << 20;
const ROUNDS: usize = 5;
/// What is copied in each round.
const ROUND_BYTES: f64 = 2e9;
const TIME_ALONE: Duration = Duration::from_millis(20);

/// Queues one copy on the current stream, and returns its bytes.
type Transfer = Box<dyn FnMut() -> Result<f64>>;
/// Queues about a millisecond of work.
type Work = Box<dyn FnMut() -> Result<()>>;

fn matmuls() -> Work {
    let matrix = random([4096, 4096], Kind::BFloat16);
    Box::new(move || (0..10).try_for_each(|_| Ok(matrix.f_matmul(&matrix).map(drop)?)))
}

/// To random rows of a pinned table, with indices on the host.
fn download(row_bytes: i64) -> Result<Transfer> {
    let (table_rows, moved_rows) = (TABLE_BYTES / row_bytes, MOVED_BYTES / row_bytes);
    let mut table = HostTensor::new(tk::pinned_zeros([table_rows, row_bytes], Kind::Uint8)?)?;
    let rows = random([moved_rows, row_bytes], Kind::Uint8);
    let indices = Tensor::randperm(table_rows, (Kind::Int64, Device::Cpu)).narrow(0, 0, moved_rows);
    Ok(Box::new(move || Ok(table.write_rows(&indices, &rows, ..).map(|()| bytes(&rows))?)))
}

pub fn run(bench: &mut Bench) {
    bench.case(GROUP, "matmuls beside a download of 128 KiB rows", |case| {
        measure(case.target(0.9).target_of_floor(0.65), &mut matmuls(), &mut download(128 << 10)?)
    });
    bench.case(GROUP, "matmuls beside a download of 4 KiB rows", |case| {
        measure(case, &mut matmuls(), &mut download(4 << 10)?)
    });
}

/// All the copies are queued first, so that queueing them takes nothing from the work's launches.
fn measure(case: Plan, work: &mut Work, copy: &mut Transfer) -> Result<Row> {
    let side = Stream::new(GPU)?;
    Cuda::synchronize(0);
    work()?;
    let (mut alone, mut beside, mut rates) = (Vec::new(), Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        let clock = Instant::now();
        alone.push(milliseconds_each(work, || Ok(clock.elapsed() > TIME_ALONE))?);
        let (mut ends, mut queued) = (Vec::new(), 0.0);
        while queued < ROUND_BYTES {
            queued += side.scope(&mut *copy)?;
            ends.push(side.record()?);
        }
        let first = ends.partition_point(|end| end.is_done().unwrap_or(true));
        let [start, .., last, _] = &ends[first..] else {
            bail!("the copies ended before the work began")
        };
        beside.push(milliseconds_each(work, || Ok(last.is_done()?))?);
        let bytes = queued / ends.len() as f64 * (ends.len() - first - 2) as f64;
        rates.push(bytes / last.elapsed_since(start)?.as_secs_f64());
        side.synchronize()?;
    }
    rates.sort_by(f64::total_cmp);
    // The report's share of the floor stands for the copy's share of the link.
    let share = case.share_of_link(rates[ROUNDS / 2]);
    let row = case.measured(beside, "alone", alone);
    Ok(Row { floor_ms: Some(share * row.ours.ms), ..row })
}

/// Keeps two calls of `work` queued, so that the GPU never runs dry.
fn milliseconds_each(work: &mut Work, is_over: impl Fn() -> Result<bool>) -> Result<f64> {
    let stream = Stream::current(GPU)?;
    let start = stream.record()?;
    let (mut last, mut count) = (start.clone(), 0);
    while count == 0 || !is_over()? {
        work()?;
        std::mem::replace(&mut last, stream.record()?).synchronize()?;
        count += 1;
    }
    Ok(1e3 * last.elapsed_since(&start)?.as_secs_f64() / f64::from(count))
}
