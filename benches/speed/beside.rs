//! What a queued copy costs the work that runs beside it.

use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use tch_kernels::tch::{Cuda, Device, Kind, Tensor};
use tch_kernels::{self as tk, Graph, HostTensor, Stream};

use crate::harness::{Bench, GPU, Plan, bytes, random};
use crate::offload::Swap;
use crate::report::Row;

const GROUP: &str = "beside a copy";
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
type MakeWork = fn() -> Result<Work>;

/// This waits for a turn of the copy engine, and has no target.
const READS_BACK: &str = "that graph and a read of one value";
const WORKS: [(&str, MakeWork); 4] = [
    ("4096-square products", products),
    ("small kernels", small_kernels),
    ("a graph of them", replayed_small_kernels),
    (READS_BACK, reads_back),
];

fn products() -> Result<Work> {
    let matrix = random([4096, 4096], Kind::BFloat16);
    Ok(Box::new(move || (0..10).try_for_each(|_| Ok(matrix.f_matmul(&matrix).map(drop)?))))
}

fn small_kernels() -> Result<Work> {
    let mut t = random([1 << 16], Kind::Float);
    Ok(Box::new(move || (0..300).try_for_each(|_| Ok(t.f_neg_().map(drop)?))))
}

fn replayed_small_kernels() -> Result<Work> {
    let mut work = small_kernels()?;
    work()?;
    let (mut graph, captured) = Graph::capture(GPU, || Ok((0..3).try_for_each(|_| work())))?;
    captured?;
    Ok(Box::new(move || Ok(graph.replay()?)))
}

fn reads_back() -> Result<Work> {
    let (mut work, token) = (replayed_small_kernels()?, random([], Kind::Float));
    Ok(Box::new(move || work().and_then(|()| Ok(token.f_double_value(&[]).map(drop)?))))
}

pub fn run(bench: &mut Bench) {
    let kinds = [
        ("1 MiB rows", 1 << 20, Device::Cpu, Some((0.9, 0.65))),
        ("128 KiB rows", 128 << 10, Device::Cpu, Some((0.9, 0.65))),
        ("4 KiB rows", 4 << 10, Device::Cpu, None),
        ("400 B rows", 400, GPU, None),
        ("128 KiB rows with GPU indices", 128 << 10, GPU, None),
    ];
    for (direction, to_host) in [("to the host", true), ("to the GPU", false)] {
        for (rows, row_bytes, indices_on, target) in kinds {
            cases(bench, &format!("{rows} {direction}"), target, || {
                let mut table = HostTensor::new(tk::pinned_zeros(
                    [TABLE_BYTES / row_bytes, row_bytes],
                    Kind::Uint8,
                )?)?;
                let mut rows = random([MOVED_BYTES / row_bytes, row_bytes], Kind::Uint8);
                let indices = Tensor::randperm(TABLE_BYTES / row_bytes, (Kind::Int64, indices_on));
                let indices = indices.narrow(0, 0, MOVED_BYTES / row_bytes);
                Ok(Box::new(move || {
                    match to_host {
                        true => table.write_rows(&indices, &rows, ..)?,
                        false => table.read_rows(&indices, &mut rows, ..)?,
                    }
                    Ok(bytes(&rows))
                }))
            });
        }
        cases(bench, &format!("256 blocks of 64 tensors {direction}"), Some((0.85, 0.8)), || {
            let mut swap = Swap::new(256)?;
            Ok(Box::new(move || swap.queue(to_host).map(|()| swap.bytes())))
        });
    }
}

/// One for each kind of work. They share a copy, which takes long to set up. `target` has the least
/// speed of the work, and the least share of the link.
fn cases(
    bench: &mut Bench,
    name: &str,
    target: Option<(f64, f64)>,
    make: impl Fn() -> Result<Transfer>,
) {
    let mut copy = None;
    for (work_name, work) in WORKS {
        bench.case(GROUP, &format!("{work_name} beside {name}"), |case| {
            let copy = match &mut copy {
                Some(copy) => copy,
                None => copy.insert(make()?),
            };
            let case = match target.filter(|_| work_name != READS_BACK) {
                Some((ratio, share)) => case.target(ratio).target_of_floor(share),
                None => case,
            };
            measure(case, &mut work()?, copy)
        });
    }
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

/// Keeps two pieces of work queued, so that the GPU never runs dry.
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
