//! Graphs share no state with each other, or with other threads.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use crate::common::*;

on_gpu!(
    draws_what_eager_code_draws,
    draws_apart_on_two_streams_when_stalled,
    draws_anew_on_each_stream_when_stalled,
    replays_draws_while_another_thread_captures,
    lets_other_threads_draw,
    keeps_what_another_thread_drops_when_stalled,
    holds_no_memory_of_another_threads_own_stream,
    #[cfg(libtorch_from = "2.10")]
    multiplies_side_by_side_after_one_fork,
    #[cfg(libtorch_from = "2.10")]
    leaves_later_streams_out_of_a_fork,
    captures_on_no_stream_that_was_dropped,
    keeps_a_dropped_output_for_its_stream_when_stalled,
    #[cfg(libtorch_from = "2.5")]
    is_dropped_with_no_replay,
    #[cfg(libtorch_from = "2.10")]
    gives_all_its_memory_back_when_stalled,
);

fn draw() -> Tensor {
    Tensor::rand([4096], (Kind::Float, GPU))
}

fn draws_what_eager_code_draws() {
    let step = || draw().dropout(0.5, true) + draw().multinomial(1, true);
    tch::manual_seed(3);
    let expected = [step(), draw(), step(), step()];
    let capture = || Graph::capture(GPU, || Ok(step())).unwrap();
    let replay =
        |(graph, drawn): &mut (Graph, Tensor)| graph.replay().map(|()| drawn.copy()).unwrap();
    tch::manual_seed(3);
    let (mut first, mut second) = (capture(), capture());
    let drawn = [replay(&mut first), draw(), replay(&mut second), replay(&mut first)];
    drawn.iter().zip(&expected).for_each(|(ours, eager)| assert_same_bits(ours, eager, "draw"));
}

fn draws_apart_on_two_streams_when_stalled() {
    let mut graphs = [(); 2].map(|()| {
        let (graph, (_stall, drawn)) =
            Graph::capture(GPU, || Ok((Stall::start(), draw()))).unwrap();
        (graph, drawn, Stream::new(GPU).unwrap())
    });
    for _ in 0..2 {
        graphs.iter_mut().for_each(|(graph, _, stream)| stream.scope(|| graph.replay().unwrap()));
        synchronize();
        assert!(!graphs[0].1.equal(&graphs[1].1));
    }
}

fn draws_anew_on_each_stream_when_stalled() {
    let expected = draw() + draw();
    tch::manual_seed(7);
    let mut sum = expected.zeros_like();
    let (mut graph, _) = Graph::capture(GPU, || Ok((Stall::start(), sum.g_add_(&draw())))).unwrap();
    synchronize();
    for stream in [(); 2].map(|()| Stream::new(GPU).unwrap()) {
        stream.scope(|| graph.replay().unwrap());
    }
    synchronize();
    assert_same_bits(&sum, &expected, "two replays");
}

fn replays_draws_while_another_thread_captures() {
    let expected = [draw(), draw()];
    tch::manual_seed(7);
    let (mut graph, drawn) = Graph::capture(GPU, || Ok(draw())).unwrap();
    let (mut later, drawn_later) = Graph::capture(GPU, || {
        let drawn = draw();
        thread::scope(|scope| scope.spawn(|| graph.replay()).join().unwrap())?;
        Ok(drawn)
    })
    .unwrap();
    later.replay().unwrap();
    assert_same_bits(&drawn, &expected[0], "during the capture");
    assert_same_bits(&drawn_later, &expected[1], "after it");
}

fn lets_other_threads_draw() {
    let is_done = &AtomicBool::new(false);
    let (mut graph, drawn) = Graph::capture(GPU, || {
        thread::scope(|scope| {
            let other = scope.spawn(|| {
                let drawn: tk::Result<Vec<_>> =
                    (0..2000).map(|_| Ok(Tensor::f_rand([1], (Kind::Double, GPU))?)).collect();
                is_done.store(true, Ordering::Relaxed);
                drawn.map(|drawn| values::<f64>(&Tensor::cat(&drawn, 0)))
            });
            let mut drawn = draw();
            while !is_done.load(Ordering::Relaxed) {
                drawn = draw();
            }
            let mut others = other.join().unwrap()?;
            others.sort_by(f64::total_cmp);
            others.dedup();
            assert_eq!(others.len(), 2000);
            Ok(drawn)
        })
    })
    .unwrap();
    graph.replay().unwrap();
    assert!((drawn.mean(None).double_value(&[]) - 0.5).abs() < 0.05);
}

/// Products of this shape split their sums, and keep the parts in cuBLAS's workspace.
fn multiplies_side_by_side_after_one_fork() {
    let side = Stream::new(GPU).unwrap();
    let mut graphs = [(); 2].map(|()| {
        let a = Tensor::randn([128, 65536], (Kind::BFloat16, GPU));
        let b = Tensor::randn([65536, 128], (Kind::BFloat16, GPU));
        synchronize();
        let expected = side.scope(|| a.matmul(&b));
        synchronize();
        let (graph, products) = Graph::capture(GPU, || {
            let main = Stream::current(GPU)?;
            side.wait(&main.record()?)?;
            let products: Vec<_> = side.scope(|| (0..20).map(|_| a.matmul(&b)).collect());
            main.wait(&side.record()?)?;
            Ok(products)
        })
        .unwrap();
        (graph, Stream::new(GPU).unwrap(), products, expected)
    });
    for _ in 0..20 {
        graphs.iter_mut().for_each(|(graph, stream, ..)| stream.scope(|| graph.replay().unwrap()));
        synchronize();
        for (.., products, expected) in &graphs {
            assert!(products.iter().all(|product| product.equal(expected)));
        }
    }
}

fn leaves_later_streams_out_of_a_fork() {
    let (side, t) = (Stream::new(GPU).unwrap(), Tensor::zeros([100], (Kind::Int, GPU)));
    synchronize();
    let shared = t.shallow_clone();
    let (_graph, streams) = Graph::capture(GPU, move || {
        let main = Stream::current(GPU)?;
        side.wait(&main.record()?)?;
        main.wait(&side.record()?)?;
        // The stream is part of the capture until that ends, dropped or not.
        drop(side);
        let fill = move |index| {
            let stream = Stream::new(GPU).unwrap();
            let _ = stream.scope(|| shared.get(index).fill_(1));
            stream
        };
        Ok(thread::spawn(|| (0..100).map(fill).collect::<Vec<_>>()).join().unwrap())
    })
    .unwrap();
    synchronize();
    assert_eq!(values::<i32>(&t), [1; 100]);
    assert!((1..100).all(|at| !streams[..at].contains(&streams[at])));
}

/// A tensor that has been used on a stream records an event there when it is freed.
fn captures_on_no_stream_that_was_dropped() {
    let dropped = [(); 200].map(|()| Stream::new(GPU).unwrap()).map(|stream| stream.as_raw());
    let (_, captured_on) = Graph::capture(GPU, || Ok(Stream::current(GPU)?.as_raw())).unwrap();
    assert!(!dropped.contains(&captured_on));
}

fn keeps_a_dropped_output_for_its_stream_when_stalled() {
    let ones = Tensor::ones([1 << 22], (Kind::Int, GPU));
    let mut total = ones.zeros_like();
    for factor in 1..=4_i64 {
        let (mut graph, output) = Graph::capture(GPU, || Ok(&ones * factor)).unwrap();
        graph.replay().unwrap();
        synchronize();
        let _stall = Stall::start();
        total += &output;
        drop((graph, output));
        // Before it reports that memory has run out, libtorch frees all that it thinks is unused.
        assert!(Tensor::f_empty([1 << 40], (Kind::Uint8, GPU)).is_err());
    }
    assert_eq!(total.eq(10).all().int64_value(&[]), 1);
}

fn is_dropped_with_no_replay() {
    let child = || {
        let t = on(GPU, &[1, 2]);
        let (graph, output) = Graph::capture(GPU, || Ok((&t + 1_i64).sum(None))).unwrap();
        drop((output, graph));
        assert!(Graph::capture(GPU, || Ok((&t + 1_i64).f_nonzero()?)).is_err());
        assert_eq!(values::<i32>(&(t + 1_i64)), [2, 3]);
    };
    let setting = [("PYTORCH_CUDA_ALLOC_CONF", "backend:cudaMallocAsync")];
    in_new_process_with(&setting, child, assert_clean_exit);
}

fn gives_all_its_memory_back_when_stalled() {
    let small = Tensor::ones([64, 64], (Kind::Float, GPU));
    let step = || {
        let _stall = Stall::start();
        Tensor::ones([1 << 28], (Kind::Float, GPU)).sum(None) + small.matmul(&small)
    };
    let held = || {
        tk::memory::empty_cache();
        tk::memory::reserved(GPU).unwrap()
    };
    drop(step());
    let before = held();
    let mut graphs = [(); 4].map(|()| Graph::capture(GPU, || Ok(step())).unwrap());
    graphs.iter_mut().for_each(|(graph, _)| graph.replay().unwrap());
    let reserved = tk::memory::reserved(GPU).unwrap();
    assert!(reserved >= before + (4 << 30));
    let (free, total) = (tk::memory::free(GPU).unwrap(), tk::diagnose().gpus()[0].memory_bytes);
    assert!(free > 0 && free + reserved < total, "{free} of {total} bytes are free");
    drop(graphs);
    let after = held();
    assert!(after <= before, "{after} bytes are held, and {before} were");
}

/// libtorch takes any stream that it is told of during a capture for a part of that capture.
fn keeps_what_another_thread_drops_when_stalled() {
    let full = |value| Tensor::full([1 << 20], value, (Kind::Int, GPU));
    let (side, t) = (Stream::new(GPU).unwrap(), full(1));
    drop((tk::to_host(&t).unwrap().wait().unwrap(), full(0)));
    let (stall, download) = beside_a_capture(move || {
        let queued = side.scope(|| (Stall::times(3), tk::to_host(&t).unwrap()));
        drop(t);
        queued
    });
    let _reuse = [2, 3].map(full);
    assert!(stall.is_running());
    assert_eq!(download.wait().unwrap().max().int64_value(&[]), 1);
}

fn holds_no_memory_of_another_threads_own_stream() {
    let growth = |clear: fn(&mut Tensor)| {
        let clear_new = move || clear(&mut Tensor::empty([1 << 20], (Kind::Int, GPU)));
        clear_new();
        extra_gpu_bytes(|| beside_a_capture(|| (0..20).for_each(|_| clear_new()))).1
    };
    assert!(growth(|t| tk::zero_(t).unwrap()) <= growth(|t| drop(t.zero_())) + (4 << 20));
}
