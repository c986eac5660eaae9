//! Eight threads on their own streams, mixing ops, training, transfers, drops and captures.
//!
//! `TCH_KERNELS_STRESS_SECONDS` sets for how long.

use std::panic::catch_unwind;
use std::pin::pin;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::task::{Context, Waker};
use std::time::{Duration, Instant};

use futures_executor::block_on;
use tch::nn;

use crate::common::*;

on_gpu!(
    keeps_results_right_and_leaks_nothing_on_many_threads,
    keeps_many_threads_right_beside_profiles_and_huge_tensors,
    recovers_from_a_full_gpu_of_huge_tensors,
    fails_a_capture_on_a_gpu_full_of_huge_tensors,
);

/// Data that differs with `round`. libtorch's GPU generator is off limits during any capture.
fn operands(round: i64) -> (Tensor, Tensor) {
    let length = 1 + round * 7919 % 150_000;
    let t = (Tensor::arange(length, (Kind::Int64, GPU)) * 2_654_435_761_i64 + round)
        .remainder(1009)
        + 1_i64;
    let mask = t.lt(round % 1009);
    (t, mask)
}

/// Fits a weight to `target` for a few steps, each of which `call` runs.
fn train(
    target: &Tensor,
    call: fn(&mut Graphed<'static>, &[&Tensor]) -> tk::Result<Vec<Tensor>>,
) -> tk::Result<Tensor> {
    let variables = nn::VarStore::new(GPU);
    let weight = variables.root().zeros("weight", &target.size());
    let (optimizer, trained) =
        (tk::Optimizer::new(nn::AdamW::default(), &variables, 0.1)?, weight.detach());
    let mut step = Graphed::new(move |batch| {
        let loss = (&weight - &batch[0]).square().sum(None);
        optimizer.backward_step_clip_norm(&loss, 1.0).map(|()| vec![])
    });
    (0..8_i64).try_for_each(|at| call(&mut step, &[&(target + at)]).map(drop))?;
    assert!(trained.min().double_value(&[]) > 0.0);
    Ok(trained)
}

fn exercise(round: i64) -> tk::Result<()> {
    let (t, mask) = operands(round);
    let (length, kept) = (t.size()[0], &t * &mask);
    let same = |ours: &Tensor, expected: &Tensor| assert_same_bits(ours, expected, round);
    match round % 16 {
        0 => {
            same(&tk::where_self(&t, &mask, &tk::zeros([1], (Kind::Int64, GPU))?)?, &kept);
            same(&tk::masked_fill(&t, &mask.logical_not(), 0)?, &kept);
        }
        1 => {
            let mut rebuilt = tk::full([length], 0, (Kind::Int64, GPU))?;
            tk::masked_scatter_(&mut rebuilt, &mask, &tk::masked_select(&t, &mask)?)?;
            same(&rebuilt, &kept);
            same(&t.index_select(0, &tk::nonzero(&mask)?.view([-1])), &t.index(&[Some(&mask)]));
        }
        2 => same(&tk::to_device(&block_on(tk::to_host(&t)?)?, GPU)?, &t),
        3 => {
            let mut cancelled = tk::to_host_all(&[&t, &mask])?;
            let _ = pin!(&mut cancelled).poll(&mut Context::from_waker(Waker::noop()));
            same(
                &tk::masked_select_padded(&t, &mask, length)?.to_host()?.wait()?,
                &t.masked_select(&mask),
            );
        }
        4 => {
            let mut host = HostTensor::new(tk::pinned_zeros([length], Kind::Int64)?)?;
            let rows = tk::nonzero_padded(&mask, length)?;
            host.write_rows(&rows, &t, &rows)?;
            block_on(host.ready())?;
            same(host.tensor()?, &kept);
            host.masked_copy_(&mask, &t)?;
        }
        5 => {
            let (mut base, mut replica) =
                (t.zeros_like(), Tensor::zeros([length], (Kind::Int64, CPU)));
            let found = tk::changes(&kept, &mut base, length)?.wait()?;
            tk::copy_rows_(&mut replica, &found.indices, &found.values, ..)?;
            same(&replica, &kept);
            drop(tk::changes(&t, &mut base, 9)?);
        }
        6 => {
            let mut pageable = Tensor::zeros([length], (Kind::Int64, CPU));
            tk::masked_copy_(&mut pageable, &mask, &t)?;
            same(&pageable, &kept);
        }
        7 => {
            let (mut graph, picked) =
                Graph::capture(GPU, || tk::masked_select_padded(&(&t + 0_i64), &mask, length))?;
            graph.replay()?;
            same(&picked.trim()?, &t.masked_select(&mask));
            graph.replay()?;
        }
        8 => {
            let weight = t.to_kind(Kind::Float).set_requires_grad(true);
            let pairs = Tensor::stack(&[&weight, &weight.flip([0])], 1).tr().contiguous();
            (pairs.index_select(0, &on(GPU, &[0_i64])) * &kept).sum(None).backward();
            same(&weight.grad(), &kept.to_kind(Kind::Float));
        }
        9 => same(&train(&t, Graphed::call)?, &train(&t, Graphed::call_eagerly)?),
        10 => {
            let shift = |x: &Tensor| (x.roll([1], [0]) + &kept).neg() * 3_i64;
            for call in 0..6_i64 {
                let x = &t + call;
                same(&tk::fuse(|| shift(&x))?, &shift(&x));
            }
        }
        11 => {
            let mut waits = Graphed::new(|x| Ok::<_, Error>(vec![x[0].nonzero()]));
            for _ in 0..6 {
                same(&waits.call(&[&mask])?[0], &mask.nonzero());
            }
        }
        12 => {
            let (side, dropped) = (Stream::new(GPU)?, &t + 0_i64);
            side.wait(&Stream::current(GPU)?.record()?)?;
            let download = side.scope(|| tk::to_host(&dropped))?;
            drop(dropped);
            let _reuse = t.zeros_like();
            same(&download.wait()?, &t);
        }
        13 => {
            let weight = t.to_kind(Kind::Float).set_requires_grad(true);
            let gradient = || {
                let loss = ((&weight * 0.01).tanh() * &mask).softmax(0, None).square().sum(None);
                Tensor::run_backward(&[loss], &[&weight], false, false).remove(0)
            };
            for _ in 0..4 {
                same(&tk::fuse(gradient)?, &gradient());
            }
        }
        14 => {
            for _ in 0..4 {
                let mut sum = t.copy();
                let add_and_fail = std::panic::AssertUnwindSafe(|| {
                    // These need no memory, whose lack the panic would hide.
                    tk::fuse(|| {
                        (0..2).for_each(|_| sum += &kept);
                        std::panic::resume_unwind(Box::new(()))
                    })
                });
                let payload = catch_unwind(add_and_fail).expect_err("it panics");
                // Any other panic is an op's own.
                payload.downcast::<()>().unwrap_or_else(|other| std::panic::resume_unwind(other));
                same(&sum, &(&t + &kept * 2_i64));
            }
        }
        _ => assert!(Graph::capture(GPU, || tk::nonzero(&(&t + 1_i64))).is_err()),
    }
    Ok(())
}

fn run_threads(duration: Duration, run_round: &(impl Fn(i64) + Sync)) {
    let deadline = Instant::now() + duration;
    std::thread::scope(|scope| {
        for thread in 0..8 {
            scope.spawn(move || {
                let rounds = (thread * 1_000_003..).take_while(|_| Instant::now() < deadline);
                Stream::new(GPU).unwrap().scope(|| rounds.for_each(run_round));
            });
        }
    });
}

/// GPU bytes, and resident host bytes, which include all pinned memory.
fn settled_memory() -> (u64, i64) {
    assert_eventually("the watchers end", || watcher_threads() == 0);
    // With cudaMallocAsync, what is dropped during any capture is freed by the next allocation.
    drop(Tensor::empty([1], (Kind::Uint8, GPU)));
    synchronize();
    tk::memory::empty_cache();
    // SAFETY: this only hands free heap pages back to the system.
    unsafe { libc::malloc_trim(0) };
    (tk::memory::allocated(GPU).unwrap(), resident_bytes())
}

fn duration() -> Duration {
    let seconds = std::env::var("TCH_KERNELS_STRESS_SECONDS");
    Duration::from_secs(seconds.map_or(3, |text| text.parse().unwrap()))
}

fn keeps_results_right_and_leaks_nothing_on_many_threads() {
    let run_round = |round| exercise(round).unwrap();
    tk::install().unwrap();
    // libtorch and the driver keep some memory for good after first use.
    run_threads(Duration::from_secs(3), &run_round);
    let (gpu_before, resident_before) = settled_memory();
    let threads_before = thread_names().count();
    run_threads(duration(), &run_round);
    let (gpu_after, resident_after) = settled_memory();
    assert_eventually("no thread is left over", || thread_names().count() <= threads_before);
    assert_eq!(gpu_after, gpu_before);
    // A round pins up to a megabyte, and thousands run each second. The rest is the heap's slack.
    assert!(resident_after - resident_before < 128 << 20, "{resident_before} to {resident_after}");
}

fn keeps_many_threads_right_beside_profiles_and_huge_tensors() {
    let child = || {
        tk::install().unwrap();
        run_threads(Duration::from_secs(3), &|round| exercise(round).unwrap());
        let before = settled_memory().0;
        // It is odd while the GPU is full.
        let (epoch, passed) = (AtomicU64::new(0), AtomicU64::new(0));
        let run_round = |round| {
            let first = epoch.load(SeqCst);
            let Err(failure) = catch_unwind(|| exercise(round).unwrap()) else {
                passed.fetch_add(1, SeqCst);
                return;
            };
            let was_full = first % 2 == 1 || epoch.load(SeqCst) != first;
            let message = failure.downcast::<String>().unwrap();
            assert!(was_full && message.contains("out of memory"), "round {round}: {message}");
        };
        std::thread::scope(|scope| {
            let workers = scope.spawn(|| run_threads(duration(), &run_round));
            while !workers.is_finished() {
                drop(tk::profile(|| std::thread::sleep(Duration::from_millis(5))).unwrap());
                epoch.fetch_add(1, SeqCst);
                let ballast = fill_the_gpu();
                std::thread::sleep(Duration::from_millis(50));
                drop(ballast);
                // It takes effect only when no thread captures.
                tk::memory::empty_cache();
                assert_eventually("memory is free", || tk::memory::free(GPU).unwrap() > 1 << 32);
                epoch.fetch_add(1, SeqCst);
                std::thread::sleep(Duration::from_millis(500));
            }
        });
        assert!(passed.into_inner() > 16);
        assert_eq!(settled_memory().0, before);
    };
    in_new_process(child, assert_success);
}

fn recovers_from_a_full_gpu_of_huge_tensors() {
    let (mut t, mask) =
        (Tensor::zeros([1 << 28], (Kind::Uint8, GPU)), Tensor::ones([1 << 28], (Kind::Bool, GPU)));
    let (rows, mut host) = (
        Tensor::zeros([1 << 22], (Kind::Int, GPU)),
        tk::pinned_zeros([1 << 28], Kind::Uint8).unwrap(),
    );
    // Loading a kernel takes GPU memory too.
    tk::masked_copy_(&mut host, &mask, &t).unwrap();
    let ballast = fill_the_gpu();
    let ones = mask.view_dtype(Kind::Uint8);
    let errors = [
        tk::nonzero(&mask).err(),
        tk::masked_select(&t, &mask).err(),
        tk::where_self(&t, &mask, &t).err(),
        tk::masked_scatter_(&mut t, &mask, &ones).err(),
        tk::copy_rows_(&mut host.view([-1, 64]), &rows, &ones.view([-1, 64]), &rows).err(),
    ];
    errors
        .iter()
        .for_each(|error| assert!(matches!(error, Some(Error::OutOfMemory { .. })), "{error:?}"));
    assert_eq!(host.int64_value(&[0]), 0);
    tk::masked_copy_(&mut host, &mask, &ones).unwrap();
    assert_eq!(host.int64_value(&[-1]), 1);
    drop(ballast);
    tk::memory::empty_cache();
    assert_eq!(tk::count_nonzero(&t, None).unwrap().int64_value(&[]), 0);
}

/// Starting a capture takes memory too, for its random state.
fn fails_a_capture_on_a_gpu_full_of_huge_tensors() {
    let child = || {
        let x = Tensor::ones([1 << 24], (Kind::Float, GPU));
        let capture = || Graph::capture(GPU, || Ok(x.f_neg()?));
        // Loading a kernel takes GPU memory too.
        drop(tk::zeros([1], (Kind::Float, GPU)).unwrap().neg());
        let mut ballast = fill_the_gpu();
        ballast.extend(std::iter::from_fn(|| Tensor::f_empty([1 << 20], (Kind::Uint8, GPU)).ok()));
        let error = capture().expect_err("there is no memory");
        assert!(error.to_string().contains("out of memory"), "{error}");
        drop(ballast);
        tk::memory::empty_cache();
        let (mut graph, negated) = capture().unwrap();
        graph.replay().unwrap();
        assert!(negated.equal(&x.neg()));
    };
    in_new_process(child, assert_success);
}
