//! `Graph`.

use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::common::*;

on_gpu!(
    replays_our_ops_and_stock_ones_on_new_data,
    keeps_what_it_touched_alive,
    reuses_memory_within_a_capture,
    replays_small_ops_in_every_layout,
    refuses_once_a_buffer_has_moved,
    refuses_ops_that_wait_or_touch_the_host,
    leaves_the_thread_usable_after_a_failure,
    #[cfg(libtorch_from = "2.10")]
    follows_forks_and_backward_passes,
    lets_other_threads_work_and_free,
    is_dropped_on_many_threads_at_once,
    outlives_its_replay_when_stalled,
    survives_a_resize_under_a_replay_when_stalled,
    keeps_a_fused_scripts_input_and_constants_alive,
);

fn assert_capture_works() {
    assert!(Tensor::rand([4], (Kind::Float, GPU)).max().double_value(&[]) < 1.0);
    let (mut graph, t) = Graph::capture(GPU, || tk::full([2], 3, (Kind::Int, GPU))).unwrap();
    graph.replay().unwrap();
    assert_eq!(values::<i32>(&t), [3, 3]);
    tk::memory::empty_cache();
}

fn replays_our_ops_and_stock_ones_on_new_data() {
    for length in [1000, 300_000] {
        let mut x = Tensor::zeros([length], (Kind::Float, GPU));
        let (mut graph, (rows, picked, count, mixed)) = Graph::capture(GPU, || {
            let mask = x.gt(0.5);
            let mut mixed = tk::where_scalarother(&x, &mask, 2.0)?;
            tk::masked_scatter_(&mut mixed, &mask, &x)?;
            tk::masked_copy_(&mut mixed, &x.lt(0.1), &x)?;
            let (rows, picked) =
                (tk::nonzero_padded(&mask, length)?, tk::masked_select_padded(&x, &mask, length)?);
            Ok((rows, picked, tk::count_nonzero(&mask, None)?, mixed))
        })
        .unwrap();
        for most in [1.0, 0.6, 0.4] {
            let mask = x.uniform_(0.0, most).gt(0.5);
            graph.replay().unwrap();
            assert_same_bits(&rows.trim().unwrap(), &mask.nonzero(), length);
            assert_same_bits(&picked.trim().unwrap(), &x.masked_select(&mask), length);
            assert_same_bits(&count, &mask.count_nonzero(None), length);
            let expected = x.where_scalarother(&mask, 2.0).masked_scatter(&mask, &x);
            assert_same_bits(&mixed, &x.where_self(&x.lt(0.1), &expected), length);
        }
    }
}

fn keeps_what_it_touched_alive() {
    let before = tk::memory::allocated(GPU).unwrap();
    let ones = || Tensor::ones([1000], (Kind::Int, GPU));
    let (stock_input, listed_input, our_input, mask) = (ones(), ones(), ones(), ones().gt(0));
    let (mut graph, (sum, picked)) = Graph::capture(GPU, move || {
        let sum = Tensor::cat(&[&stock_input * 2_i64, listed_input], 0).sum(None);
        Ok((
            sum,
            tk::masked_select_all(&[], &mask)
                .and(tk::masked_select_padded(&our_input, &mask, 1000))?,
        ))
    })
    .unwrap();
    let reuse: Vec<_> = (0..8).map(|_| Tensor::zeros([1000], (Kind::Int, GPU))).collect();
    graph.replay().unwrap();
    assert_eq!(
        (sum.int64_value(&[]), values::<i32>(&picked.trim().unwrap())),
        (3000, vec![1; 1000])
    );
    drop((graph, sum, picked, reuse));
    assert_eventually("the graph frees its inputs", || {
        tk::memory::allocated(GPU).unwrap() <= before + 1024
    });
}

fn reuses_memory_within_a_capture() {
    let x = Tensor::zeros([1 << 20], (Kind::Float, GPU));
    let mask = x.gt(0);
    let step = |t: Tensor, _| tk::masked_fill(&(t + 1_i64), &mask, 0);
    let (captured, extra) =
        extra_gpu_bytes(|| Graph::capture(GPU, || (0..50).try_fold(x.copy(), step)));
    let (mut graph, result) = captured.unwrap();
    graph.replay().unwrap();
    assert_eq!(result.double_value(&[5]), 50.0);
    assert!(extra < 5 * (4 << 20), "{extra}");
}

/// A capture has kernels of its own for small tensors, and leaves some compactions to aten.
fn replays_small_ops_in_every_layout() {
    let calls = |t: &Tensor, mask: &Tensor| {
        let (mut filled, mut scattered) = (t.copy(), t.copy());
        let _ = (filled.masked_fill_(mask, 3), scattered.masked_scatter_(mask, &t.flip([0])));
        [
            filled,
            scattered,
            t.where_self(mask, &t.zeros_like()),
            #[cfg(libtorch_from = "2.6")]
            mask.nonzero_static(50, -1),
        ]
    };
    for view in View::awkward().iter().filter(|view| !view.size.is_empty()) {
        let (t, mask) = (view.random(Kind::Int16, GPU), view.random_mask(0.5, GPU));
        let expected = calls(&t, &mask);
        tk::install().unwrap();
        let (mut graph, results) = Graph::capture(GPU, || Ok(calls(&t, &mask))).unwrap();
        tk::uninstall();
        graph.replay().unwrap();
        results.iter().zip(&expected).for_each(|(ours, aten)| assert_same(ours, aten, view));
    }
}

fn refuses_once_a_buffer_has_moved() {
    let moves: [fn(&mut Tensor, &mut Tensor); 5] = [
        |input, _| drop(input.resize_([1])),
        |input, _| drop(input.resize_([1 << 20])),
        |input, _| drop(input.detach().view([-1]).resize_([1 << 20])),
        |input, _| input.set_data(&input.copy()),
        |_, output| drop(output.resize_([1 << 20])),
    ];
    for relocate in moves {
        let mut input = on(GPU, &[1, 2]);
        let (mut graph, mut output) = Graph::capture(GPU, || Ok(&input + 1_i64)).unwrap();
        graph.replay().unwrap();
        relocate(&mut input, &mut output);
        assert_invalid(graph.replay(), &["Graph::replay", "moved"]);
    }
}

fn refuses_ops_that_wait_or_touch_the_host() {
    let (mut t, mut other, mask) = (on(GPU, &[1, 2]), on(GPU, &[0, 0]), on(GPU, &[true, false]));
    let (mut pinned, mut host) =
        (tk::pinned_zeros([2], Kind::Int).unwrap(), HostTensor::new(on(CPU, &[0, 0])).unwrap());
    let (padded, pending) = (tk::nonzero_padded(&t, 2).unwrap(), tk::to_host(&t).unwrap());
    let (mut inner, _) = Graph::capture(GPU, || Ok(())).unwrap();
    let (mut graph, errors) = Graph::capture(GPU, || {
        let _ = pending.is_ready();
        tk::fill_(&mut other, 5)?;
        Ok([
            ("nonzero", tk::nonzero(&t).err()),
            ("masked_select", tk::masked_select(&t, &mask).err()),
            ("masked_scatter_", tk::masked_scatter_(&mut t, &mask, &other.get(0)).err()),
            ("masked_copy_", tk::masked_copy_(&mut pinned, &mask, &t).err()),
            ("copy_rows_", tk::copy_rows_(&mut other, .., &t, ..).err()),
            ("changes", tk::changes(&t, &mut other, 2).err()),
            ("to_host", tk::to_host(&t).err()),
            ("to_device", tk::to_device(&pinned, GPU).err()),
            ("pinned_zeros", tk::pinned_zeros([1], Kind::Int).err()),
            ("Padded::trim", padded.trim().err()),
            ("Padded::to_host", padded.to_host().err()),
            ("HostTensor::masked_copy_", host.masked_copy_(&mask, &t).err()),
            ("HostTensor::read_rows", host.read_rows(.., &mut t, ..).err()),
            ("Stream::synchronize", Stream::current(GPU)?.synchronize().err()),
            ("Graph::replay", inner.replay().err()),
            ("Graph::capture", Graph::capture(GPU, || Ok(())).err()),
        ])
    })
    .unwrap();
    for (name, error) in errors {
        assert!(
            matches!(error, Some(Error::NotCapturable { op, .. }) if op == name),
            "{name}: {error:?}"
        );
    }
    assert_eq!(values::<i32>(&other), [0, 0], "a capture runs nothing");
    graph.replay().unwrap();
    assert_eq!(values::<i32>(&other), [5, 5]);
}

fn leaves_the_thread_usable_after_a_failure() {
    let (t, stream) = (on(GPU, &[1, 2]), Stream::current(GPU).unwrap());
    let failures: [&dyn Fn() -> tk::Result<()>; 4] = [
        &|| tk::nonzero(&(&t + 1_i64)).map(drop),
        &|| panic!("on purpose"),
        // Stock ops find out from CUDA, which invalidates the capture.
        &|| Ok((&t + 1_i64).f_nonzero().map(drop)?),
        // The error is ignored, so only the end of the capture can tell.
        &|| t.f_int64_value(&[0]).map(drop).or(Ok(())),
    ];
    for failure in failures {
        let outcome = catch_unwind(AssertUnwindSafe(|| Graph::capture(GPU, failure)));
        assert!(!matches!(outcome, Ok(Ok(_))));
        assert_eq!(Stream::current(GPU).unwrap(), stream);
        assert_capture_works();
    }
}

fn follows_forks_and_backward_passes() {
    let mut x = Tensor::ones([8, 8], (Kind::Float, GPU));
    let side = Stream::new(GPU).unwrap();
    let gradient = |x: &Tensor| {
        let leaf = x.detach().set_requires_grad(true);
        Tensor::run_backward(&[leaf.matmul(&leaf).sum(None)], &[&leaf], false, false).remove(0)
    };
    let _ = gradient(&x);
    let (mut graph, (grad, doubled, event)) = Graph::capture(GPU, || {
        let main = Stream::current(GPU)?;
        side.wait(&main.record()?)?;
        let doubled = side.scope(|| &x * 2_i64);
        let joined = side.record()?;
        main.wait(&joined)?;
        Ok((gradient(&x), doubled, joined))
    })
    .unwrap();
    assert_invalid(event.synchronize(), &["capture"]);
    let _ = x.fill_(3);
    graph.replay().unwrap();
    assert_eq!((values::<f32>(&grad), values::<f32>(&doubled)), (vec![48.0; 64], vec![6.0; 64]));
}

fn lets_other_threads_work_and_free() {
    let (pinned, t) = (tk::pinned_zeros([99], Kind::Int).unwrap(), on(GPU, &[0, 4]));
    let (mut graph, filled) = Graph::capture(GPU, move || {
        let elsewhere = std::thread::spawn(move || {
            drop(pinned);
            tk::memory::empty_cache();
            values::<i64>(&tk::to_host(&tk::nonzero(&t).unwrap()).unwrap().wait().unwrap())
        });
        assert_eq!(elsewhere.join().unwrap(), [1]);
        tk::full([1], 6, (Kind::Int, GPU))
    })
    .unwrap();
    graph.replay().unwrap();
    assert_eq!(values::<i32>(&filled), [6]);
}

fn is_dropped_on_many_threads_at_once() {
    let capture = |_| Graph::capture(GPU, || Ok(())).unwrap().0;
    for _ in 0..10 {
        let batches: [Vec<_>; 8] = std::array::from_fn(|_| (0..30).map(capture).collect());
        let start = &std::sync::Barrier::new(batches.len());
        std::thread::scope(|scope| {
            for graphs in batches {
                scope.spawn(move || {
                    start.wait();
                    drop(graphs);
                });
            }
        });
    }
    assert_capture_works();
}

fn outlives_its_replay_when_stalled() {
    let input = Tensor::ones([4096], (Kind::Int, GPU));
    let (mut graph, sum) = Graph::capture(GPU, move || Ok(input.sum(None))).unwrap();
    let side = Stream::new(GPU).unwrap();
    synchronize();
    side.scope(|| assert_does_not_wait(|| graph.replay().unwrap()));
    drop(graph);
    assert!(!side.is_done().unwrap(), "dropping waited");
    let _reuse = Tensor::full([4096], 7, (Kind::Int, GPU));
    side.synchronize().unwrap();
    assert_eq!(sum.int64_value(&[]), 4096);
}

fn survives_a_resize_under_a_replay_when_stalled() {
    let mut input = Tensor::ones([4096], (Kind::Int, GPU));
    let (mut graph, sum) = Graph::capture(GPU, || Ok(input.sum(None))).unwrap();
    let side = Stream::new(GPU).unwrap();
    synchronize();
    side.scope(|| assert_does_not_wait(|| graph.replay().unwrap()));
    let _ = input.resize_([8192]);
    let _reuse = Tensor::full([4096], 7, (Kind::Int, GPU));
    side.synchronize().unwrap();
    assert_eq!(sum.int64_value(&[]), 4096);
}

fn keeps_a_fused_scripts_input_and_constants_alive() {
    let inputs = [Tensor::ones([4096], (Kind::Float, GPU))];
    let bias = inputs[0].ones_like();
    let mut forward = move |inputs: &[Tensor]| vec![(&inputs[0] * 2_i64 + &bias).relu()];
    let module =
        tch::CModule::create_by_tracing("Fused", "forward", &inputs, &mut forward).unwrap();
    drop(forward);
    (0..5).for_each(|_| drop(module.forward_ts(&inputs).unwrap()));
    let (mut graph, output) = Graph::capture(GPU, move || Ok(module.forward_ts(&inputs)?)).unwrap();
    let _reuse: Vec<_> = (0..8).map(|_| Tensor::zeros([4096], (Kind::Float, GPU))).collect();
    graph.replay().unwrap();
    assert_eq!(values::<f32>(&output), [3.0; 4096]);
}
