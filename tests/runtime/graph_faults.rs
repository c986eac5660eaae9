//! `Graph` does what the eager code did, or says why it cannot.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc;
use std::thread;

use tch::nn::{self, OptimizerConfig};

use crate::common::*;

on_gpu!(
    casts_the_present_weights_under_autocast,
    refuses_adam,
    trains_with_momentum_after_a_warm_up,
    refuses_optimizer_state_that_is_made_in_the_capture,
    takes_a_scan_and_a_graphed_call_for_no_optimizer,
    refuses_work_that_it_would_miss,
    refuses_work_on_another_thread,
    warns_once_of_what_may_be_optimizer_state,
    raises_the_versions_of_what_it_writes,
    refuses_a_cpu_scalar_where_stock_does,
    refuses_once_a_cpu_scalar_has_changed,
    restores_the_threads_modes,
    works_while_the_warm_ups_loss_is_alive,
    names_a_stock_op_that_waits,
    explains_a_warm_up_on_another_thread,
    explains_a_cold_fft,
    recovers_from_waits_for_the_whole_device,
    #[cfg(libtorch_from = "2.10")]
    explains_a_fork_that_is_never_joined,
);

/// One weight that starts at 0 and is its own loss.
fn trainer(config: impl OptimizerConfig) -> (Tensor, impl FnMut() -> tk::Result<()>) {
    let vars = nn::VarStore::new(GPU);
    let weight = vars.root().zeros("weight", &[1]);
    let mut optimizer = config.build(&vars, 0.01).unwrap();
    (weight.shallow_clone(), move || {
        optimizer.backward_step(&(&weight * 1.0).sum(None));
        Ok(())
    })
}

fn momentum() -> nn::Sgd {
    nn::Sgd { momentum: 0.9, ..Default::default() }
}

/// How often `words` stand in what a process that ended well printed.
fn warnings(output: &std::process::Output, words: &str) -> usize {
    assert!(output.status.success(), "{output:?}");
    String::from_utf8_lossy(&output.stderr).matches(words).count()
}

fn casts_the_present_weights_under_autocast() {
    let x = Tensor::ones([8, 8], (Kind::Float, GPU));
    for is_cached_first in [true, false] {
        let weight = x.copy().set_requires_grad(true);
        drop(tch::autocast(true, || x.matmul(&weight)));
        let (mut graph, product) = tch::autocast(true, || {
            if is_cached_first {
                drop(x.matmul(&weight));
            }
            let captured = Graph::capture(GPU, || Ok(x.matmul(&weight))).unwrap();
            assert_eq!(x.matmul(&weight).double_value(&[0, 0]), 8.0, "after the capture");
            captured
        });
        let _ = weight.detach().fill_(2);
        graph.replay().unwrap();
        assert_eq!(product.double_value(&[0, 0]), 16.0);
    }
}

fn refuses_adam() {
    fn check(config: impl OptimizerConfig) {
        let (weight, mut step) = trainer(config);
        step().unwrap();
        let error = Graph::capture(GPU, &mut step).unwrap_err();
        assert!(matches!(error, Error::NotCapturable { ran: true, .. }), "{error:?}");
        assert_not_capturable(
            Err::<(), _>(error),
            &["Adam's step count", "tch_kernels::Optimizer"],
        );
        assert!((weight.double_value(&[0]) + 0.01).abs() < 1e-3);
    }
    check(nn::Adam::default());
    check(nn::Adam { amsgrad: true, ..Default::default() });
    check(nn::AdamW::default());
}

fn trains_with_momentum_after_a_warm_up() {
    fn check(config: impl OptimizerConfig + Copy) {
        let ((expected, mut eager), (weight, mut step)) = (trainer(config), trainer(config));
        (0..100).for_each(|_| eager().unwrap());
        step().unwrap();
        let (mut graph, ()) = Graph::capture(GPU, &mut step).unwrap();
        (1..100).for_each(|_| graph.replay().unwrap());
        assert!(weight.equal(&expected));
    }
    let child = || {
        check(momentum());
        check(nn::RmsProp::default());
    };
    in_new_process(child, |output| assert_eq!(warnings(output, "Graph::capture"), 0));
}

fn refuses_optimizer_state_that_is_made_in_the_capture() {
    fn refused(config: impl OptimizerConfig) -> f64 {
        let (weight, mut step) = trainer(config);
        assert_not_capturable(Graph::capture(GPU, &mut step), &["state", "before"]);
        (0..100).for_each(|_| step().unwrap());
        weight.double_value(&[0])
    }
    assert!((refused(momentum()) + 9.1).abs() < 0.001);
    assert!((refused(nn::Sgd { nesterov: true, ..momentum() }) + 9.19).abs() < 0.001);
    assert!(refused(nn::Adam::default()) < -0.9);
    assert!(refused(nn::RmsProp::default()) < -1.0);
}

fn takes_a_scan_and_a_graphed_call_for_no_optimizer() {
    let (rewards, (_, mut step)) = (on(GPU, &[4.0_f32, 4.0]), trainer(momentum()));
    let mut graphed = Graphed::new(|inputs| anyhow::Ok(vec![inputs[0].neg()]));
    step().unwrap();
    let (mut graph, results) = Graph::capture(GPU, || {
        let results = tch::no_grad(|| {
            let discounted = (0..2).fold(rewards.zeros_like(), |mut sum, _| {
                sum *= 0.5;
                sum.g_add_(&rewards)
            });
            graphed.call(&[&discounted]).map(|mut negated| [discounted, negated.remove(0)])
        });
        step().and(results)
    })
    .unwrap();
    graph.replay().unwrap();
    assert_eq!(values::<f32>(&Tensor::cat(&results, 0)), [6.0, 6.0, -6.0, -6.0]);
}

fn refuses_work_that_it_would_miss() {
    let (t, side) = (on(GPU, &[1.0_f32]), Stream::new(GPU).unwrap());
    for _ in 0..2 {
        let outside = Graph::capture(GPU, || Ok(side.scope(|| t.shallow_clone().neg_())));
        assert_not_capturable(outside, &["aten::neg_", "not part of the capture", "Stream::wait"]);
        let drawn = Graph::capture(GPU, || Ok(&t * Tensor::rand([], (Kind::Float, CPU))));
        assert_not_capturable(drawn, &["random numbers on the CPU", "on the GPU"]);
    }
    let _ = Graph::capture(GPU, || Ok(side.scope(|| t.view([1, 1])).neg())).unwrap();
}

fn refuses_work_on_another_thread() {
    let t = on(GPU, &[1.0_f32]);
    let elsewhere = |t: &Tensor, work: fn(Tensor) -> Tensor| {
        let sent = t.shallow_clone();
        thread::spawn(move || work(sent)).join().unwrap()
    };
    // Batch norm does not return these, nor say that it writes them.
    let update_as_statistics = |mean: Tensor| {
        let (batch, variance) = (mean.repeat([2, 1]), mean.ones_like());
        batch.batch_norm(None, None, Some(&mean), Some(&variance), true, 0.1, 1e-5, false)
    };
    let functions: [&dyn Fn() -> Tensor; 5] = [
        &|| elsewhere(&t, |t| t * 2_i64) + 1_i64,
        &|| {
            drop(elsewhere(&t, update_as_statistics));
            &t + 1_i64
        },
        &|| elsewhere(&t, |t| tk::fuse(|| t * 2_i64).unwrap()) + 1_i64,
        &|| elsewhere(&(&t + 1_i64), |t| t * 2_i64),
        &|| &t * elsewhere(&t, |_| Tensor::rand([], (Kind::Float, CPU))),
    ];
    for f in functions {
        assert_not_capturable(Graph::capture(GPU, || Ok(f())), &["another thread", "fuse"]);
    }
    let _ = Graph::capture(GPU, || Ok((&t + 1_i64, elsewhere(&t, |t| t * 2_i64)).0)).unwrap();
}

fn warns_once_of_what_may_be_optimizer_state() {
    let child = || {
        let t = on(GPU, &[1.0_f32]);
        let weight = t.copy().set_requires_grad(true);
        let update = |velocity: Tensor| (weight.shallow_clone().g_sub_(&velocity), velocity);
        for _ in 0..2 {
            let _ = Graph::capture(GPU, || Ok(tch::no_grad(|| update(t.copy())))).unwrap();
        }
    };
    in_new_process(child, |output| assert_eq!(warnings(output, "optimizer state"), 1));
}

fn raises_the_versions_of_what_it_writes() {
    let [written, read] = [(); 2].map(|()| on(GPU, &[1.0_f32]).set_requires_grad(true));
    let update = || Ok(tch::no_grad(|| written.view([]).g_add_(&read.view([]))));
    let (mut graph, _) = Graph::capture(GPU, update).unwrap();
    let losses = [&written, &read].map(|weight| weight.square().sum(None));
    graph.replay().unwrap();
    let error = losses[0].f_backward().unwrap_err().to_string();
    assert!(error.contains("modified by an inplace operation"), "{error}");
    losses[1].f_backward().unwrap();
}

fn refuses_a_cpu_scalar_where_stock_does() {
    let (t, mask, scalar) = (on(GPU, &[1, 2]), on(GPU, &[true, false]), Tensor::from(5));
    let capture = || Graph::capture(GPU, || Ok(t.f_where_self(&mask, &scalar)?));
    let stock = capture().unwrap_err();
    tk::install().unwrap();
    assert_eq!(first_line(&capture().unwrap_err()), first_line(&stock));
}

fn refuses_once_a_cpu_scalar_has_changed() {
    let (t, mask) = (on(GPU, &[1, 2]), on(GPU, &[true, false]));
    let uses: [&dyn Fn(&Tensor) -> Tensor; 4] = [
        &|scalar| &t * scalar,
        &|scalar| &t * (scalar + 1_i64),
        &|scalar| &t * scalar.int64_value(&[]),
        &|scalar| tk::where_self(&t, &mask, scalar).unwrap(),
    ];
    for with in uses {
        let mut scalar = Tensor::from(5);
        let (mut graph, result) = Graph::capture(GPU, || Ok(with(&scalar))).unwrap();
        let _ = scalar.fill_(5);
        graph.replay().unwrap();
        assert!(result.equal(&with(&scalar)));
        let _ = scalar.fill_(6);
        assert_invalid(graph.replay(), &["CPU", "changed"]);
    }
}

fn restores_the_threads_modes() {
    let vars = nn::VarStore::new(GPU);
    let weight = vars.root().ones("weight", &[8, 8]);
    let mut optimizer = nn::Sgd::default().build(&vars, 0.01).unwrap();
    let mut step = || {
        tch::autocast(true, || {
            optimizer.backward_step_clip_norm(&weight.mm(&weight).sum(None), 1.0)
        });
        Ok(())
    };
    step().unwrap();
    let panic = catch_unwind(AssertUnwindSafe(|| Graph::capture(GPU, step))).unwrap_err();
    let product = weight.mm(&weight);
    assert_eq!((product.requires_grad(), product.kind()), (true, Kind::Float));
    assert!(panic.downcast_ref::<String>().unwrap().contains("waits for the GPU"), "{panic:?}");
    // Autocast forgets its casts only if it knows which scope is the outermost.
    let cast = || tch::autocast(true, || weight.mm(&weight).double_value(&[0, 0]));
    assert!(cast() > 0.0);
    let _ = weight.detach().zero_();
    assert_eq!(cast(), 0.0);
}

fn works_while_the_warm_ups_loss_is_alive() {
    let weight = Tensor::ones([4], (Kind::Float, GPU)).set_requires_grad(true);
    let step = || {
        let loss = (&weight * 2.0).sum(None);
        loss.f_backward().map(|()| loss)
    };
    let _warm_up = step().unwrap();
    let (mut graph, _loss) = Graph::capture(GPU, || Ok(step()?)).unwrap();
    graph.replay().unwrap();
    let _ = step().unwrap();
    assert_eq!(values::<f32>(&weight.grad()), [6.0; 4]);
}

fn names_a_stock_op_that_waits() {
    let (t, mask) = (on(GPU, &[1, 2]), on(GPU, &[true, false]));
    type Wait<'a> = &'a dyn Fn() -> Result<(), tch::TchError>;
    let waits: [(Wait, [&str; 2]); 6] = [
        (&|| t.f_int64_value(&[0]).map(drop), ["aten::item", "to_host"]),
        (&|| t.f_nonzero().map(drop), ["aten::nonzero", "nonzero_padded"]),
        (&|| t.f_masked_select(&mask).map(drop), ["aten::masked_select", "masked_select_padded"]),
        (&|| t.f_index(&[Some(&mask)]).map(drop), ["aten::index", "masked_select_padded"]),
        (&|| t.f_to(CPU).map(drop), ["aten::to", "to_host"]),
        (&|| t.f_bincount(None::<Tensor>, 0).map(drop), ["aten::bincount", "waits"]),
    ];
    for is_installed in [false, true] {
        if is_installed {
            tk::install().unwrap();
        }
        for (wait, words) in waits {
            assert_not_capturable(Graph::capture(GPU, || Ok(wait()?)), &words);
        }
    }
}

fn explains_a_warm_up_on_another_thread() {
    let child = || {
        let t = Tensor::ones([8, 8], (Kind::Float, GPU));
        let (shared, (warmed, is_warm)) = (t.shallow_clone(), mpsc::channel());
        // A thread that ends would hand its cuBLAS handle on.
        thread::spawn(move || {
            warmed.send(shared.matmul(&shared)).unwrap();
            loop {
                thread::park();
            }
        });
        let expected = is_warm.recv().unwrap();
        let capture = || Graph::capture(GPU, || Ok(t.f_matmul(&t)?));
        assert_not_capturable(capture(), &["aten::matmul", "on this thread"]);
        drop(t.matmul(&t));
        let (mut graph, product) = capture().unwrap();
        graph.replay().unwrap();
        assert!(product.equal(&expected));
    };
    in_new_process(child, assert_success);
}

fn explains_a_cold_fft() {
    let t = Tensor::ones([3001], (Kind::Float, GPU));
    let transform = || Ok(t.f_fft_rfft(None, -1, "backward")?);
    assert_not_capturable(Graph::capture(GPU, transform), &["aten::fft_rfft", "on this thread"]);
    let expected = transform().unwrap();
    let (mut graph, spectrum) = Graph::capture(GPU, transform).unwrap();
    graph.replay().unwrap();
    assert!(spectrum.equal(&expected));
}

fn explains_a_fork_that_is_never_joined() {
    let (t, side) = (on(GPU, &[1, 2]), Stream::new(GPU).unwrap());
    let captured = Graph::capture(GPU, || {
        side.wait(&Stream::current(GPU)?.record()?)?;
        Ok(side.scope(|| &t + 1_i64))
    });
    assert_not_capturable(captured, &["stream", "Stream::wait"]);
    assert_eq!(side.scope(|| values::<i32>(&(&t + 1_i64))), [2, 3]);
}

/// As a library of the user's might, past tch. False if CUDA refuses.
fn synchronize_directly() -> bool {
    // SAFETY: the symbol has this type.
    unsafe { library_function::<extern "C" fn() -> i32>(c"cudaDeviceSynchronize")() == 0 }
}

/// Another thread waits for the whole device until that meets the capture. The capture ends only
/// afterwards, because the driver can crash in a wait that meets its end.
fn capture_beside_waits() -> tk::Result<(Graph, ())> {
    thread::scope(|scope| {
        let waiter = scope.spawn(|| while synchronize_directly() {});
        Graph::capture(GPU, || {
            waiter.join().unwrap();
            Ok(())
        })
    })
}

/// Such a wait fails a capture, even while that begins.
fn recovers_from_waits_for_the_whole_device() {
    let child = || {
        let capture = || Graph::capture(GPU, || tk::full([2], 3, (Kind::Int, GPU)));
        drop(capture().unwrap());
        let successes = (0..300).filter(|_| capture_beside_waits().is_ok()).count();
        assert_eq!(successes, 0);

        let (mut graph, t) = capture().unwrap();
        graph.replay().unwrap();
        assert_eq!(values::<i32>(&t), [3, 3]);
        // libtorch frees nothing while it thinks that a capture is under way.
        drop(Tensor::empty([1 << 28], (Kind::Uint8, GPU)));
        tk::memory::empty_cache();
        assert!(tk::memory::reserved(GPU).unwrap() < 1 << 28);
    };
    in_new_process(child, assert_clean_exit);
}
