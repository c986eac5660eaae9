//! Deferred ops keep their streams, and their places among events and waits.

use crate::common::*;
use crate::ways::*;

on_gpu!(
    forks_and_joins_when_stalled,
    orders_a_backward_pass_on_two_streams_when_stalled,
    is_on_the_stream_before_any_wait_when_stalled,
    leaves_rows_to_another_stream_when_stalled,
    keeps_its_place_beside_raw_launches,
    neither_waits_nor_races_when_stalled,
    keeps_an_input_of_another_stream_when_stalled,
);

fn forks_and_joins_when_stalled() {
    let (main, side) = (Stream::current(GPU).unwrap(), Stream::new(GPU).unwrap());
    assert_alike(GPU, |way| {
        let mut calls = 0;
        way.repeat(
            |_| floats(&[64, 64], GPU),
            |x| {
                calls += 1;
                let _stall = (calls == CALLS).then(Stall::start);
                let first = slow_copy(x);
                side.wait(&main.record().unwrap()).unwrap();
                let (there, here) = (side.scope(|| slow_copy(&first).mm(x)), slow_copy(x).sin());
                main.wait(&side.record().unwrap()).unwrap();
                main.keep_alive(&there).unwrap();
                vec![there + here]
            },
        )
    });
}

fn orders_a_backward_pass_on_two_streams_when_stalled() {
    let (main, side) = (Stream::current(GPU).unwrap(), Stream::new(GPU).unwrap());
    assert_alike(GPU, |way| {
        let mut calls = 0;
        way.repeat(
            |_| floats(&[4096], GPU),
            |x| {
                calls += 1;
                let leaf = x.detach().set_requires_grad(true);
                let (beside, first) = (slow_copy(&leaf).tanh(), slow_copy(&leaf).sin());
                side.wait(&main.record().unwrap()).unwrap();
                let second = side.scope(|| slow_copy(&first).cos());
                main.wait(&side.record().unwrap()).unwrap();
                // The earlier branch comes later in the backward pass, and could reuse the memory of
                // a gradient that the side stream has yet to read.
                let loss = (slow_copy(&second).square() + slow_copy(&beside)).sum(None);
                let stalled = [&main, &side][calls as usize % 2];
                let _stall = (calls >= CALLS - 1).then(|| stalled.scope(Stall::start));
                loss.backward();
                let gradient = slow_copy(&leaf.grad());
                synchronize();
                vec![gradient]
            },
        )
    });
}

fn is_on_the_stream_before_any_wait_when_stalled() {
    defer_on(GPU);
    let (x, main, _second) = (range(6, GPU), Stream::current(GPU).unwrap(), Stream::new(GPU));
    let waits: [&(dyn Fn() + Sync); 6] = [
        &synchronize,
        &|| assert_eq!(range(1, GPU).double_value(&[0]), 0.0),
        &|| drop(tk::to_host(&range(1, GPU)).unwrap().wait()),
        &|| main.synchronize().unwrap(),
        &|| main.record().unwrap().synchronize().unwrap(),
        &|| while !main.is_done().unwrap() {},
    ];
    for wait in waits {
        let from_another_thread = || std::thread::scope(|scope| drop(scope.spawn(wait)));
        for wait in [wait as &dyn Fn(), &from_another_thread] {
            let work = || (slow_copy(&x), tk::queued_ops(), wait(), tk::queued_ops());
            let [_, (_, before, (), after)] = [(); 2].map(|()| tk::fuse(work).unwrap());
            assert!(!before.is_empty() && after.is_empty());
        }
    }
    // The end of the function does not wait.
    assert!(assert_does_not_wait(|| tk::fuse(|| slow_copy(&x)).unwrap()).equal(&x));
}

/// The plan is one long matmul, and then a scatter into a table that is new in each call.
fn leaves_rows_to_another_stream_when_stalled() {
    defer_on(GPU);
    let (side, row) = (Stream::new(GPU).unwrap(), on(GPU, &[0_i64]));
    let long = Tensor::zeros([2400, 2400], (Kind::Double, GPU));
    let mut tables = Vec::new();
    for _ in 0..CALLS {
        let table = tk::fuse(|| range(2, GPU).neg()).unwrap();
        synchronize();
        let work = || {
            let value = (0..12).fold(long.mm(&long).get(0), |t, _| t.neg()).narrow(0, 0, 1);
            drop(table.shallow_clone().index_copy_(0, &row, &value.to_kind(Kind::Float)));
        };
        tk::fuse(work).unwrap();
        std::thread::sleep(std::time::Duration::from_micros(200));
        let _ = side.scope(|| table.get(1).fill_(5));
        synchronize();
        tables.push(table);
    }
    assert_eq!(values::<f32>(&Tensor::stack(&tables, 1).get(1)), [5.0; CALLS as usize]);
}

fn keeps_its_place_beside_raw_launches() {
    let results = assert_alike(GPU, |way| {
        let (stream, mut calls) = (Stream::new(GPU).unwrap(), 0);
        let f = |x: &Tensor| {
            calls += 1;
            let copy = slow_copy(x);
            // From the first of these calls on, the stream defers nothing.
            if calls > CALLS - 3 {
                for address in [x.data_ptr(), copy.get(1).data_ptr()] {
                    // SAFETY: each address is that of an f32 on the GPU, which outlives the work.
                    assert_eq!(unsafe { raw_memset(address, 0, 4, stream.as_raw()) }, 0);
                }
            }
            vec![copy * 10_i64 + x]
        };
        let results = stream.scope(|| way.repeat(|_| range(3, GPU) + 1_i64, f));
        synchronize();
        results
    });
    assert_eq!(last(&results), [10.0, 2.0, 33.0]);
}

fn neither_waits_nor_races_when_stalled() {
    defer_on(GPU);
    let mut graphed = Graphed::new(|x| anyhow::Ok(vec![slow_copy(&x[0]) + 1_i64]));
    let (inputs, streams) =
        ([on(GPU, &[1]), on(GPU, &[5])], [(); 2].map(|()| Stream::new(GPU).unwrap()));
    synchronize();
    let mut call =
        |at: usize| streams[at].scope(|| graphed.call(&[&inputs[at]]).unwrap().remove(0));
    (0..2 * CALLS as usize).for_each(|number| drop(call(number % 2)));
    let stall = streams[0].scope(|| Stall::times(2));
    let ([stalled, other], _, replayed) = counted(|| [call(0), call(1)]);
    streams[1].synchronize().unwrap();
    drop(graphed);
    assert!(stall.is_running() && replayed == 12, "a call, the other stream or the drop waited");
    let _reuse = streams[0].scope(|| Tensor::full([1 << 18], 7, (Kind::Int, GPU)));
    synchronize();
    assert_eq!(values::<i32>(&Tensor::cat(&[stalled, other], 0)), [2, 6]);
}

fn keeps_an_input_of_another_stream_when_stalled() {
    defer_on(GPU);
    let full = |value| Tensor::full([4096], value, (Kind::Int, GPU));
    let mut call = Way::Graphed.wrap(|x| vec![slow_copy(&x[0]).sum(None)]);
    let side = Stream::new(GPU).unwrap();
    for number in 0..6 {
        let batch = full(1);
        synchronize();
        let sum = side.scope(|| (Stall::start(), call(&[&batch])).1);
        drop(batch);
        let _next_batch = full(2);
        synchronize();
        assert_eq!(sum[0].int64_value(&[]), 4096, "call {number}");
    }
}
