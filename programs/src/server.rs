//! An embedding server's core: threads that share one BERT-base, each on a stream of its own.

use std::sync::Barrier;
use std::thread;
use std::time::Instant;

use anyhow::Result;
use tch_kernels::tch::{Cuda, Device, Kind, Tensor};
use tch_kernels::{Stream, fuse};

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
        serve(case.target(0.95), &[], random_shape)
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

impl Shared {
    fn embed(&self, fuses: bool, request: &[Tensor]) -> Result<Tensor> {
        let embed = || Ok(self.0(request)?[1].to(Device::Cpu));
        if fuses { fuse(embed)? } else { embed() }
    }
}

/// Gives the time for one request. Each thread first warms up on `known` shapes.
fn serve(case: Plan, known: &[Shape], mut next: impl FnMut() -> Shape) -> Result<Row> {
    let (model, barrier) = (Shared(bert::model(64)), Barrier::new(THREADS));
    let inputs = |&(batch, length): &Shape| bert::inputs(batch, length);
    let work = |turns: Vec<Vec<Shape>>| {
        for request in known.iter().map(inputs) {
            let expected = model.embed(false, &request)?;
            for _ in 0..2 * SETTLING_CALLS {
                assert_equal(&model.embed(true, &request)?, &expected)?;
            }
        }
        let mut times = [Vec::new(), Vec::new()];
        for shapes in turns {
            let requests: Vec<_> = shapes.iter().map(inputs).collect();
            // The first pass is not timed, so that neither side pays for cuBLAS's choice of kernels.
            for side in [None, Some(1), Some(0)] {
                barrier.wait();
                let start = Instant::now();
                let served =
                    requests.iter().try_for_each(|r| model.embed(side == Some(1), r).map(drop));
                barrier.wait();
                let ms = 1e3 * start.elapsed().as_secs_f64() / (THREADS * REQUESTS) as f64;
                side.into_iter().for_each(|side: usize| times[side].push(ms));
                served?;
            }
        }
        anyhow::Ok(times)
    };

    Cuda::synchronize(0);
    let mut turn = |_| (0..REQUESTS).map(|_| next()).collect();
    let loads = [(); THREADS].map(|()| (0..TURNS).map(&mut turn).collect());
    let [stock, ours] = thread::scope(|scope| {
        let threads = loads.map(|turns| scope.spawn(|| Stream::new(GPU)?.scope(|| work(turns))));
        threads
            .into_iter()
            .try_fold(Default::default(), |_, thread| thread.join().expect("no panic"))
    })?;
    Ok(case.measured(ours, "eager", stock))
}
