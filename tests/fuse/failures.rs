//! Errors and panics, with ops still in the queue.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::thread;

use crate::common::*;
use crate::ways::*;

on_each_device!(
    gives_atens_error_from_the_call_that_caused_it,
    refuses_an_overlap_that_only_comes_later,
    finishes_what_came_before_an_error_or_a_panic,
    restores_the_threads_modes,
);
on_gpu!(loses_results_if_huge_ones_do_not_fit, fails_only_the_huge_op_that_does_not_fit);

fn gives_atens_error_from_the_call_that_caused_it(device: Device) {
    type Bad = fn(&Tensor) -> Result<Tensor, tch::TchError>;
    let calls: [Bad; 6] = [
        |t| t.f_add(&t.narrow(0, 0, 2)),
        |t| t.f_view([7]),
        |t| t.f_softmax(3, None),
        |t| t.to_kind(Kind::Int8).f_fill_(300),
        |t| t.expand([2, 6], false).f_neg_(),
        |t| Tensor::f_zeros([1], (t.kind(), Device::Cuda(99))),
    ];
    for bad in calls {
        let expected = first_line(&stock(|| bad(&range(6, device))).unwrap_err());
        assert_alike(device, |way| {
            way.repeat(
                |_| range(6, device),
                |x| {
                    let copy = slow_copy(x);
                    assert_eq!(first_line(&stock(|| bad(&copy)).unwrap_err()), expected);
                    vec![slow_copy(&copy)]
                },
            )
        });
    }
}

fn refuses_an_overlap_that_only_comes_later(device: Device) {
    assert_alike(device, |way| {
        let mut calls = 0;
        way.repeat(
            |_| range(16, device),
            |x| {
                calls += 1;
                let (copy, overlaps) = (slow_copy(x), calls == CALLS);
                let added =
                    copy.narrow(0, 0, 8).f_add_(&copy.narrow(0, if overlaps { 4 } else { 8 }, 8));
                assert_eq!(added.is_err(), overlaps);
                vec![copy]
            },
        )
    });
}

fn finishes_what_came_before_an_error_or_a_panic(device: Device) {
    defer_on(device);
    let (total, mut kept) = (range(1, device), Vec::new());
    let (_, deferred, _) = counted(|| {
        for call in 0..CALLS {
            let mut work = || {
                kept.push(slow_copy(&total.shallow_clone().g_add_scalar_(1)));
                assert!(call % 2 == 0, "on purpose");
                Err::<(), _>("on purpose")
            };
            let outcome = catch_unwind(AssertUnwindSafe(|| tk::fuse(&mut work).unwrap()));
            assert_eq!(outcome.ok(), (call % 2 == 0).then_some(Err("on purpose")));
        }
    });
    assert!(deferred > 0);
    assert_same_bits(&Tensor::cat(&kept, 0), &(range(CALLS, device) + 1_i64), "what was kept");
}

fn restores_the_threads_modes(device: Device) {
    defer_on(device);
    let weight = floats(&[8, 8], device).set_requires_grad(true);
    for _ in 0..CALLS {
        let work =
            || tch::autocast(true, || tch::no_grad(|| panic!("{}", weight.mm(&weight).dim())));
        assert!(catch_unwind(AssertUnwindSafe(|| tk::fuse(work))).is_err());
        let (product, deferred, _) = counted(|| weight.mm(&weight));
        assert_eq!((product.requires_grad(), product.kind(), deferred), (true, Kind::Float, 0));
    }
    // No cast of the weight is left in autocast's cache.
    let _ = weight.detach().zero_();
    assert_eq!(tch::autocast(true, || weight.mm(&weight).double_value(&[0, 0])), 0.0);
}

/// Calls `fails` between two ops, where it is to fail once it is launched.
fn assert_results_are_lost(
    device: Device,
    fails: impl Fn() -> Tensor,
    spoil: impl FnOnce(),
) -> Error {
    defer_on(device);
    let (x, total, mut made) = (range(6, device), range(1, device), Vec::new());
    let work = || {
        let (early, mut overwritten) = (x.neg(), x.neg());
        let failed = fails();
        let _ = (overwritten.zero_(), total.shallow_clone().g_add_scalar_(1));
        vec![early, overwritten, failed, x.neg().view([2, 3]), x.neg(), x.neg()]
    };
    (0..2).for_each(|_| drop(tk::fuse(work).unwrap()));
    spoil();
    let error = tk::fuse(|| made = work()).unwrap_err();

    assert_same_bits(&made[0], &x.neg(), "what came before");
    assert_eq!(values::<f32>(&total), [2.0], "as after that error in eager code");
    let is_lost = |error: String| assert!(error.contains("has no values"), "{error}");
    is_lost(tk::masked_fill(&made[5], &x.gt(0), 1).unwrap_err().to_string());
    is_lost(tk::fuse(|| made[5].f_neg()).unwrap().unwrap_err().to_string());
    let elsewhere = made.remove(4);
    is_lost(thread::spawn(move || elsewhere.f_neg().unwrap_err()).join().unwrap().to_string());
    for lost in &made[1..4] {
        assert!(lost.f_to(CPU).and_then(|t| t.f_sum(None)).is_err());
    }
    error
}

/// On the CPU a bad index is an exception, and so stands in for a full GPU.
#[test]
fn loses_results_if_a_deferred_op_fails() {
    let _turn = take_turn();
    let (x, index) = (range(6, CPU), on(CPU, &[0_i64]));
    let spoil = || drop(index.shallow_clone().fill_(99));
    let error = assert_results_are_lost(CPU, || x.index_select(0, &index), spoil);
    assert!(error.to_string().contains("out of range"), "{error}");
    assert_eq!(tk::fuse(|| values::<f32>(&x.neg())).unwrap()[1], -1.0);
}

fn loses_results_if_huge_ones_do_not_fit() {
    const BYTES: i64 = 60 << 20;
    let (one, mut filler) = (Tensor::ones([1], (Kind::Uint8, GPU)), Vec::new());
    let error = assert_results_are_lost(GPU, || one.repeat([BYTES]), || filler = fill_the_gpu());
    assert!(matches!(error, Error::OutOfMemory { .. }), "{error}");
    drop(filler);
    assert_eq!(tk::fuse(|| one.repeat([BYTES]).int64_value(&[-1])).unwrap(), 1);
    tk::memory::empty_cache();
}

fn fails_only_the_huge_op_that_does_not_fit() {
    const BYTES: i64 = 512 << 20;
    defer_on(GPU);
    let one = Tensor::ones([1], (Kind::Uint8, GPU));
    let work = || (one.copy(), one.f_repeat([BYTES]).is_ok(), one.copy());
    (0..3).for_each(|_| assert!(tk::fuse(work).unwrap().1));
    let filler = fill_the_gpu();
    let (before, fits, after) = tk::fuse(work).unwrap();
    drop(filler);
    tk::memory::empty_cache();
    assert_eq!((before.int64_value(&[0]), fits, after.int64_value(&[0])), (1, false, 1));
}
