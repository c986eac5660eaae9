//! Values that the program holds and has not asked for.

use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use super::*;
use crate::ways::floats;

on_each_device!(
    computes_no_value_that_is_dropped_unread,
    computes_no_table_for_an_unread_gather,
    computes_a_held_value_when_it_is_read,
    computes_a_held_value_before_its_input_changes,
    fuses_a_held_value_into_a_later_plan,
    writes_a_held_value_that_would_keep_more_alive,
    writes_a_held_value_whose_chain_keeps_growing,
    keeps_the_empty_results_of_a_dropped_value,
);
on_gpu!(takes_no_memory_for_held_values, finishes_what_came_before_a_wait_when_stalled);

/// Enough to be parked.
const LENGTH: i64 = 1 << 19;

/// Reads `t` by an op that is new, and so runs at once.
fn interrupt(t: &Tensor) {
    static CALLS: AtomicI64 = AtomicI64::new(0);
    drop(t.narrow(0, 0, 1) + CALLS.fetch_add(1, Relaxed));
}

fn computes_no_value_that_is_dropped_unread(device: Device) {
    let x = floats(&[LENGTH], device);
    assert_fused(device, &["mul neg"], || {
        let (_unread, doubled) = (x.abs().neg(), &x * 2.0);
        let negated = -&doubled;
        assert!(negated.double_value(&[0]).is_finite());
        vec![negated]
    });
}

fn computes_no_table_for_an_unread_gather(device: Device) {
    let (x, places) = (floats(&[4, 8], device), on(device, &[3_i64, 0]));
    type Table = fn(&Tensor) -> Tensor;
    let tables: [Table; 3] =
        [|x| x.ones_like().neg(), |x| x.abs().neg(), |x| (x.get(0).abs().neg() + x).neg()];
    for table in tables {
        assert_fused(device, &["index_select indices", "neg abs"], || {
            drop(table(&x).index_select(0, &places));
            vec![x.get(1).neg().abs()]
        });
    }
}

fn computes_a_held_value_when_it_is_read(device: Device) {
    let x = floats(&[LENGTH], device);
    type Reader = fn(Tensor) -> Tensor;
    let readers: [Reader; 5] = [
        |t| t,
        |t| t.cumsum(0, None).narrow(0, 0, 2),
        |t| Tensor::from(t.double_value(&[7])),
        |t| (t.data_ptr(), t).1,
        |t| thread::spawn(move || t.neg()).join().unwrap(),
    ];
    for read in readers {
        fuse_on(device);
        let program = || {
            let held = (&x * 2.0).abs();
            let used = -&held;
            interrupt(&used);
            [read(held), used]
        };
        warm_up(program);
        let (results, groups) = groups_of(|| tk::fuse(program).unwrap());
        assert!(groups.contains(&"mul abs neg".to_owned()), "{groups:?}");
        results
            .iter()
            .zip(program())
            .for_each(|(ours, eager)| assert_same_bits(ours, &eager, &groups));
    }
}

fn computes_a_held_value_before_its_input_changes(device: Device) {
    fuse_on(device);
    let first = floats(&[LENGTH], device);
    type Writer = fn(Tensor);
    let writers: [Writer; 4] = [
        |mut t| drop(t.zero_()),
        |t| drop(t.narrow(0, 9, 9).cumsum_(0, None)),
        |mut t| drop(t.uniform_(0.0, 1.0)),
        |mut t| thread::spawn(move || drop(t.zero_())).join().unwrap(),
    ];
    for (at, write) in writers.into_iter().enumerate() {
        for is_parked_first in [false, true] {
            for _ in 0..2 * WARM_UP_CALLS {
                let x = first.copy();
                let held = tk::fuse(|| {
                    let held = (&x * 2.0).abs();
                    if is_parked_first {
                        interrupt(&first);
                    }
                    write(x.shallow_clone());
                    interrupt(&first);
                    held
                });
                assert_same_bits(&held.unwrap(), &(&first * 2.0).abs(), (at, is_parked_first));
                tk::wait_for_kernels();
            }
        }
    }
}

fn fuses_a_held_value_into_a_later_plan(device: Device) {
    let (cache, new) = (floats(&[8, 1024, 64], device), floats(&[8, 1, 64], device));
    let beams = Tensor::randint(8, [8], (Kind::Int64, device));
    let groups = ["index_select cat", "index_select indices", "index_select indices"];
    assert_fused(device, &groups, || {
        let reordered = cache.index_select(0, &beams);
        interrupt(&new);
        let longer = Tensor::cat(&[&reordered, &new], 1);
        interrupt(&longer);
        vec![longer]
    });
}

fn writes_a_held_value_that_would_keep_more_alive(device: Device) {
    let x = floats(&[LENGTH], device);
    // Parked, it would be computed a second time at the end.
    assert_fused(device, &["add neg"], || {
        let sum = x.cummax(0).0 + x.cummin(0).0;
        let negated = -&sum;
        interrupt(&negated);
        vec![sum, negated]
    });
}

fn writes_a_held_value_whose_chain_keeps_growing(device: Device) {
    fuse_on(device);
    let first = floats(&[LENGTH], device);
    let anneal = || {
        let (mut scale, mut x) = (first.abs(), first.neg());
        for _ in 0..60 {
            scale = &scale * 0.5;
            x = &x + &scale;
            interrupt(&x);
        }
        x
    };
    warm_up(anneal);
    let (result, groups) = groups_of(|| tk::fuse(anneal).unwrap());
    assert_same_bits(&result, &anneal(), &groups);
    let longest = groups.iter().map(|group| group.split(' ').count()).max().unwrap();
    assert!(longest < 20, "a kernel repeats {longest} ops");
}

fn keeps_the_empty_results_of_a_dropped_value(device: Device) {
    fuse_on(device);
    let (x, ones) =
        (floats(&[LENGTH / 64, 4, 4, 4], device), Tensor::ones([4], (Kind::Float, device)));
    let program = || {
        let some = Some(&ones);
        let (normed, empty) = match device {
            CPU => {
                let results = x.native_batch_norm(some, some, some, some, false, 0.1, 1e-5);
                (results.0, results.1)
            }
            _ => {
                let results = x.cudnn_batch_norm(&ones, some, some, some, false, 0.1, 1e-5);
                (results.0, results.1)
            }
        };
        interrupt(&ones);
        drop(normed);
        empty.neg()
    };
    warm_up(program);
    assert_eq!(tk::fuse(program).unwrap().size(), program().size());
}

fn takes_no_memory_for_held_values() {
    fuse_on(GPU);
    let x = floats(&[1 << 24], GPU);
    let program = || {
        let held = Vec::from_iter((1..9).map(|factor| (&x * factor as f64).sin()));
        let sum = held.iter().fold(x.neg(), |sum, each| sum + each);
        sum.double_value(&[0])
    };
    warm_up(program);
    let (value, bytes) = extra_gpu_bytes(|| tk::fuse(program).unwrap());
    assert_eq!((value, bytes), (program(), 4 << 24));
}

/// After a wait, eager code may use a result on any stream.
fn finishes_what_came_before_a_wait_when_stalled() {
    fuse_on(GPU);
    let (x, side) = (floats(&[LENGTH], GPU), Stream::new(GPU).unwrap());
    let busy = floats(&[4096, 4096], GPU);
    let program = || {
        let held = (&x * 2.0).abs();
        assert!(x.double_value(&[0]).is_finite());
        (0..20).for_each(|_| drop(busy.mm(&busy)));
        side.scope(|| held.to_device(CPU))
    };
    for call in 0..2 * WARM_UP_CALLS {
        let _ = x.shallow_clone().normal_(0.0, 1.0);
        assert_same_bits(&tk::fuse(program).unwrap(), &(&x * 2.0).abs().to_device(CPU), call);
        tk::wait_for_kernels();
    }
}
