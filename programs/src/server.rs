//! An embedding server's core: threads that share one BERT-base, each on a stream of its own.

use std::collections::HashMap;
use std::sync::Barrier;
use std::thread;
use std::time::Instant;

use anyhow::Result;
use tch_kernels::tch::{Cuda, Device, Kind, Tensor};
use tch_kernels::{Graph, Stream, fuse, wait_for_kernels};

use crate::harness::{Bench, GPU, Plan, assert_equal};
use crate::report::Row;
use crate::{Model, SETTLING_CALLS, bert};

const GROUP: &str = "a server";
const THREADS: usize = 4;
/// Each thread's, in one turn.
const REQUESTS: usize = 100;
const TURNS: usize = 3;
const BATCHES: [i64; 5] = [1, 2, 4, 8, 16];
const LENGTHS: [i64; 4] = [32, 64, 128, 256];

/// A batch size and a length.
type Shape = (i64, i64);

pub fn run(bench: &mut Bench) {
    bench.case(GROUP, "batches of 1 to 16, lengths of 8 to 256", |case| {
        serve(case.target(1.25), &[], random_shape)
    });
    let padded: Vec<_> = BATCHES.iter().flat_map(|&batch| LENGTHS.map(|n| (batch, n))).collect();
    bench.case(GROUP, "the same requests, padded to 20 shapes", |case| {
        let pad = |(batch, length): Shape| {
            *padded.iter().find(|to| to.0 >= batch && to.1 >= length).expect("the last fits all")
        };
        serve(case, &padded, || pad(random_shape()))
    });
    bench.case(GROUP, "those 20 shapes equally often", |case| {
        serve(case.target(2.0), &padded, || padded[random(0, 19) as usize])
    });
}

fn random(least: i64, most: i64) -> i64 {
    Tensor::randint_low(least, most + 1, [], (Kind::Int64, Device::Cpu)).int64_value(&[])
}

fn random_shape() -> Shape {
    (random(1, 16), random(8, 256))
}

struct Shared(Model);

// SAFETY: the model only reads its weights, which libtorch lets any number of threads do.
unsafe impl Sync for Shared {}

#[derive(Clone, Copy)]
enum Way {
    Eager,
    Fuse,
    /// A `Graph` for each shape runs no CPU code, and so shows what the GPU allows.
    Graphs,
}

/// One thread's part of the server.
struct Worker<'a> {
    model: &'a Shared,
    /// Each with its inputs and its result.
    graphs: HashMap<Vec<i64>, (Graph, [Tensor; 2], Tensor)>,
}

impl Worker<'_> {
    fn embed(&mut self, way: Way, request: &[Tensor; 2]) -> Result<Tensor> {
        let embed = || Ok(self.model.0(request)?[1].to(Device::Cpu));
        match way {
            Way::Eager => embed(),
            Way::Fuse => fuse(embed)?,
            Way::Graphs => {
                let (graph, inputs, result) =
                    self.graphs.get_mut(&request[0].size()).expect("it has warmed up");
                inputs.iter_mut().zip(request).for_each(|(input, new)| input.copy_(new));
                graph.replay()?;
                Ok(result.to(Device::Cpu))
            }
        }
    }

    fn warm_up(&mut self, &(batch, length): &Shape) -> Result<()> {
        let request = bert::inputs(batch, length);
        let expected = self.embed(Way::Eager, &request)?;
        for _ in 0..2 * SETTLING_CALLS {
            assert_equal(&self.embed(Way::Fuse, &request)?, &expected)?;
            wait_for_kernels();
        }
        let (graph, results) = Graph::capture(GPU, || Ok(self.model.0(&request)))?;
        self.graphs.insert(request[0].size(), (graph, request, results?.remove(1)));
        Ok(())
    }

    /// Answers the requests in each of the `ways`, in step with the other threads. Gives each way's
    /// time for one request.
    fn take_turn(&mut self, shapes: &[Shape], ways: &[Way], all: &Barrier) -> Result<Vec<f64>> {
        let requests = Vec::from_iter(shapes.iter().map(|&(batch, n)| bert::inputs(batch, n)));
        let mut pass = |way| {
            all.wait();
            let start = Instant::now();
            let answers: Result<Vec<_>> = requests.iter().map(|r| self.embed(way, r)).collect();
            all.wait();
            (answers, 1e3 * start.elapsed().as_secs_f64() / (THREADS * REQUESTS) as f64)
        };
        // The first pass is not timed, so that no way pays for cuBLAS's choice of kernels.
        let (expected, _) = pass(Way::Eager);
        // Errors come after all passes, since the other threads wait for this one in each.
        let passes = Vec::from_iter(ways.iter().copied().map(pass));
        let expected = Tensor::cat(&expected?, 0);
        let checked = |(answers, ms): (Result<Vec<_>>, _)| {
            assert_equal(&Tensor::cat(&answers?, 0), &expected).map(|()| ms)
        };
        passes.into_iter().map(checked).collect()
    }
}

/// Gives the time for one request. Each thread first warms up on `known` shapes.
fn serve(case: Plan, known: &[Shape], mut next: impl FnMut() -> Shape) -> Result<Row> {
    let (model, all) = (Shared(bert::model(64)), Barrier::new(THREADS));
    let ways = &[Way::Fuse, Way::Eager, Way::Graphs][..if known.is_empty() { 2 } else { 3 }];
    let work = |turns: Vec<Vec<Shape>>| -> Result<Vec<Vec<f64>>> {
        let mut worker = Worker { model: &model, graphs: HashMap::new() };
        let warmed = known.iter().try_for_each(|shape| worker.warm_up(shape));
        let ways = if warmed.is_ok() { ways.to_vec() } else { vec![Way::Eager; ways.len()] };
        let times = Vec::from_iter(turns.iter().map(|turn| worker.take_turn(turn, &ways, &all)));
        warmed.and(times.into_iter().collect())
    };

    Cuda::synchronize(0);
    let mut turn = |_| (0..REQUESTS).map(|_| next()).collect();
    let loads = [(); THREADS].map(|()| (0..TURNS).map(&mut turn).collect());
    let turns = thread::scope(|scope| {
        let threads = loads.map(|turns| scope.spawn(|| Stream::new(GPU)?.scope(|| work(turns))));
        threads.into_iter().try_fold(Vec::new(), |_, thread| thread.join().expect("no panic"))
    })?;
    let times = |way: usize| turns.iter().map(|turn| turn[way]).collect();
    let mut row = case.measured(times(0), "eager", times(1));
    row.others.extend(ways.get(2).map(|_| Plan::timing("a Graph for each shape", times(2))));
    Ok(row)
}
