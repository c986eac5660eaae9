//! How the graphs of `Graphed` share memory, streams and a GPU.

use std::cell::RefCell;
use std::sync::Barrier;
use std::thread;

use anyhow::Ok;
use tch::nn::{self, RNN};

use crate::common::*;
use crate::graphed::{CALLS, floats};

on_gpu!(
    shares_memory_among_its_graphs,
    neither_waits_nor_races_when_stalled,
    keeps_an_input_of_another_stream_when_stalled,
    serves_from_many_threads,
    sees_a_tensor_replaced_while_another_thread_captures,
);

fn shares_memory_among_its_graphs() {
    let held = || {
        tk::memory::empty_cache();
        tk::memory::reserved(GPU).unwrap()
    };
    let mut graphed = Graphed::new(|inputs| Ok(vec![inputs[0].repeat([1 << 16]) + 1_i64]));
    let before = held();
    for length in (1017..=1024).rev().cycle().take(8 * CALLS as usize) {
        let x = floats(&[length], GPU);
        assert!(graphed.call(&[&x]).unwrap()[0].equal(&(x.repeat([1 << 16]) + 1_i64)));
    }
    assert_eq!(graphed.graph_count(), 8);
    // One graph has a temporary and a result of 256 MiB each.
    assert!(held() - before < 700 << 20, "{} bytes", held() - before);
    drop(graphed);
    assert!(held() <= before);
}

fn neither_waits_nor_races_when_stalled() {
    let mut graphed = Graphed::new(|inputs| Ok(vec![&inputs[0] + 1_i64]));
    let inputs = [on(GPU, &[1]), on(GPU, &[5]), on(GPU, &[7, 8])];
    for x in inputs.iter().cycle().take(3 * CALLS as usize) {
        graphed.call(&[x]).unwrap();
    }
    let streams = [(); 3].map(|()| Stream::new(GPU).unwrap());
    let stalled =
        streams[0].scope(|| assert_does_not_wait(|| graphed.call(&[&inputs[0]]).unwrap()));
    let [same, other] =
        [1, 2].map(|at| streams[at].scope(|| graphed.call(&[&inputs[at]]).unwrap()));
    assert!(!streams[2].is_done().unwrap(), "calls that share memory take turns");
    drop(graphed);
    assert!(!streams[0].is_done().unwrap(), "dropping waited");
    synchronize();
    assert_eq!(values::<i32>(&Tensor::cat(&[&stalled[0], &same[0], &other[0]], 0)), [2, 6, 8, 9]);
}

fn serves_from_many_threads() {
    let weight = Tensor::randint(4, [64, 64], (Kind::Float, GPU));
    synchronize();
    let serve = |number: i64, weight: Tensor| {
        // cuDNN's recurrent ops take a lock of their own, and count as random.
        let vars = nn::VarStore::new(GPU);
        let gru = nn::gru(vars.root(), 64, 8, Default::default());
        let f = |x: &Tensor| tch::no_grad(|| gru.seq(&x.matmul(&weight).unsqueeze(1)).0);
        let mut graphed = Graphed::new(|inputs| Ok(vec![f(&inputs[0]), inputs[0].rand_like()]));
        let mut last_draw = -1.0;
        for call in 0..150 {
            // New shapes keep coming, so that captures and replays overlap.
            let rows = 1 + (call + number) % (2 + call / 20);
            let x = Tensor::randint(4, [rows, 64], (Kind::Float, GPU));
            let results = graphed.call(&[&x]).unwrap();
            assert!(results[0].equal(&f(&x)));
            let draw = results[1].sum(Kind::Double).double_value(&[]);
            assert_ne!(std::mem::replace(&mut last_draw, draw), draw);
        }
        assert!(graphed.graph_count() >= 6);
    };
    thread::scope(|scope| {
        for number in 0..6 {
            let weight = weight.shallow_clone();
            scope.spawn(move || {
                let stream = if number < 2 { Stream::current(GPU) } else { Stream::new(GPU) };
                stream.unwrap().scope(|| serve(number, weight));
            });
        }
    });
}

fn keeps_an_input_of_another_stream_when_stalled() {
    let full = |value| Tensor::full([4096], value, (Kind::Int, GPU));
    let mut graphed = Graphed::new(|inputs| Ok(vec![inputs[0].sum(None)]));
    let side = Stream::new(GPU).unwrap();
    for call in 0..CALLS {
        let batch = full(1);
        synchronize();
        let sum = side.scope(|| (Stall::start(), graphed.call(&[&batch]).unwrap()).1);
        drop(batch);
        let _next_batch = full(2);
        synchronize();
        assert_eq!(sum[0].int64_value(&[]), 4096, "call {call}");
    }
}

/// The old tensor's memory is held until that capture ends, which must not pass for its being alive.
fn sees_a_tensor_replaced_while_another_thread_captures() {
    let (weight, replacement) = (RefCell::new(on(GPU, &[1_i64])), on(GPU, &[2_i64]));
    let mut graphed = Graphed::new(|_| Ok(vec![&*weight.borrow() + 0_i64]));
    (0..CALLS).for_each(|_| drop(graphed.call(&[]).unwrap()));
    let (side, turns) = (Stream::new(GPU).unwrap(), Barrier::new(2));
    let results = thread::scope(|scope| {
        scope.spawn(|| {
            Graph::capture(GPU, || Result::Ok((turns.wait(), turns.wait()))).map(drop).unwrap()
        });
        turns.wait();
        let before = side.scope(|| graphed.call(&[]));
        drop(weight.replace(replacement));
        let after = side.scope(|| graphed.call(&[]));
        turns.wait();
        [before, after]
    });
    synchronize();
    assert_eq!(results.map(|result| result.unwrap()[0].int64_value(&[0])), [1, 2]);
}
