//! Seeded random calls of every op in the table against aten, by every route.
//!
//! `TCH_KERNELS_RANDOM_CALLS` sets how many, and `TCH_KERNELS_RANDOM_SEED` which.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use crate::case::{Autograd, Case, MASK_POOLS, Out, POOL, Pools, Route};
use crate::common::*;
use crate::table::Op;

on_gpu!(matches_aten,);

fn cases() -> impl Strategy<Value = Case> {
    let length = prop_oneof![1 => Just(0_i64), 12 => 1..6_i64, 8 => 6..70_i64, 4 => 70..3000_i64, 1 => 3000..60_000_i64];
    let shape = prop::collection::vec(length, 0..=MAX_DIMS).prop_map(|mut shape| {
        while shape.iter().map(|&n| i128::from(n + 2)).product::<i128>() > i128::from(POOL / 8) {
            *shape.iter_mut().max().unwrap() /= 2;
        }
        shape
    });
    let autograd = prop_oneof![4 => Just(Autograd::Untracked), 1 => Just(Autograd::Recording), 1 => Just(Autograd::Paused)];
    let value = prop::sample::select(&[0.0, -0.0, 1.0, 2.5, 100.0, -3.0, 1e9, f64::INFINITY]);
    let call = prop::sample::select(Op::all().collect::<Vec<_>>()).prop_flat_map(|op| {
        let out = prop::option::weighted(0.3, prop::sample::select(&Out::ALL));
        let taken: Vec<_> = KINDS.into_iter().filter(|&kind| op.takes(kind)).collect();
        let kind = prop_oneof![4 => prop::sample::select(taken), 1 => prop::sample::select(&KINDS)];
        (Just(op), prop::sample::select(Route::all(op)), out, kind)
    });
    let arrangements = prop::array::uniform(Arrangement::strategy());
    (call, shape, arrangements, 0..MASK_POOLS, 0..POOL / 64, value, autograd).prop_map(
        |((op, route, out, kind), shape, [t, mask, other], density, start, value, autograd)| {
            let views =
                [t.view(&shape, !op.in_place), mask.view(&shape, true), other.view(&shape, true)];
            let differentiable =
                matches!(kind, Kind::Half | Kind::BFloat16 | Kind::Float | Kind::Double);
            let autograd = if differentiable { autograd } else { Autograd::Untracked };
            let takes_out =
                op.stock_out.is_some() && route != Route::Direct && autograd == Autograd::Untracked;
            let out = out.filter(|_| takes_out);
            Case { op, route, kind, views, density, start: 16 * start, value, autograd, out }
        },
    )
}

fn matches_aten() {
    let setting = |name, default| std::env::var(name).map_or(default, |text| text.parse().unwrap());
    let mut runner = TestRunner::new(Config {
        cases: setting("TCH_KERNELS_RANDOM_CALLS", 10_000),
        rng_seed: RngSeed::Fixed(setting("TCH_KERNELS_RANDOM_SEED", 1).into()),
        failure_persistence: None,
        max_shrink_iters: 200,
        ..Config::default()
    });
    let (pools, before) = (Pools::new(GPU), tk::stats().kernel_calls);
    let verdict = runner.run(&cases(), |case| {
        case.check(&pools);
        Ok(())
    });
    verdict.unwrap_or_else(|failure| {
        panic!("{}", failure.to_string().split_whitespace().collect::<Vec<_>>().join(" "))
    });
    let kernel_calls = tk::stats().kernel_calls - before;
    assert!(kernel_calls > u64::from(runner.config().cases) / 2, "{kernel_calls}");
}
