//! Fills and selects in GPU memory.

use tch_kernels as tk;
use tch_kernels::tch::{Kind, Tensor};

use crate::harness::{Bench, CALLS_PER_LOOP, GPU, bytes, mask, random, selected_bytes};

const GROUP: &str = "fill and select";
const N: i64 = 1 << 28;

pub fn run(bench: &mut Bench) {
    fills(bench);
    wheres(bench);
    masked_fills(bench)
}

fn fills(bench: &mut Bench) {
    bench.case(GROUP, "zero_, 4 KiB, per call", |case| {
        case.target(1.3).calls(CALLS_PER_LOOP).in_place(
            &random([1024], Kind::Float),
            tk::zero_,
            Tensor::zero_,
        )
    });
    let views: [(_, _, fn() -> Tensor); 3] = [
        ("fill_, 1 GiB", 0.98, || random([N], Kind::Float)),
        ("fill_ f16, 1 GiB, storage offset 1", 1.6, || {
            random([2 * N + 1], Kind::Half).narrow(0, 1, 2 * N)
        }),
        ("fill_ f32, left half of rows of 1024", 1.5, || {
            random([N / 1024, 1024], Kind::Float).narrow(1, 0, 512)
        }),
    ];
    for (name, target, view) in views {
        bench.case(GROUP, name, |case| {
            let t = view();
            case.target(target).floor(bytes(&t), 0.0).in_place(
                &t,
                |t| tk::fill_(t, 1.5),
                |t| t.fill_(1.5),
            )
        });
    }
}

fn wheres(bench: &mut Bench) {
    let shapes = [
        ("where f32, p=0.5", 0.97, Kind::Float, 1024),
        ("where bf16, one mask value per row of 1024", 2.0, Kind::BFloat16, 1),
    ];
    for (name, target, kind, mask_columns) in shapes {
        bench.case(GROUP, name, |case| {
            let (a, b) = (random([N / 1024, 1024], kind), random([N / 1024, 1024], kind));
            let mask = mask([N / 1024, mask_columns], 0.5);
            let read = selected_bytes(&a, &mask) + selected_bytes(&b, &mask.logical_not());
            let case = case.target(target).floor(bytes(&mask) + read + bytes(&a), 0.0);
            case.drop_in(|| tk::where_self(&a, &mask, &b), || a.where_self(&mask, &b))
        });
    }
}

fn masked_fills(bench: &mut Bench) {
    let causal = || {
        (
            random([64, 2048, 2048], Kind::BFloat16),
            Tensor::ones([2048, 2048], (Kind::Bool, GPU)).triu(1),
        )
    };
    bench.case(GROUP, "masked_fill bf16 [64,2048,2048], causal mask", |case| {
        let (t, mask) = causal();
        let case = case
            .target(3.0)
            .floor(bytes(&mask) + selected_bytes(&t, &mask.logical_not()) + bytes(&t), 0.0);
        case.drop_in(|| tk::masked_fill(&t, &mask, -1e4), || t.masked_fill(&mask, -1e4))
    });
    bench.case(GROUP, "masked_fill_ bf16 [64,2048,2048], causal mask", |case| {
        let (t, mask) = causal();
        let case = case.target(4.0).floor(bytes(&mask) + selected_bytes(&t, &mask), 0.0);
        case.in_place(&t, |t| tk::masked_fill_(t, &mask, -1e4), |t| t.masked_fill_(&mask, -1e4))
    });
    bench.case(GROUP, "masked_fill_ f32, p=0.001", |case| {
        let (t, mask) = (random([N], Kind::Float), mask([N], 0.001));
        // A partly written sector has to be read too.
        let case = case.target(5.0).floor(bytes(&mask) + 2.0 * selected_bytes(&t, &mask), 0.0);
        case.in_place(&t, |t| tk::masked_fill_(t, &mask, 1.5), |t| t.masked_fill_(&mask, 1.5))
    });
}
