//! `nonzero`, the masked gathers and scatters, and counts of a mask.

use tch_kernels as tk;
use tch_kernels::tch::{Kind, Tensor};

use crate::harness::{Bench, CALLS_PER_LOOP, bytes, mask, random, selected_bytes};

const GROUP: &str = "compaction";
const N: i64 = 1 << 28;

fn count(mask: &Tensor) -> f64 {
    mask.count_nonzero(None).double_value(&[])
}

pub fn run(bench: &mut Bench) {
    bench.case(GROUP, "sum of bool", |case| {
        let mask = mask([N], 0.5);
        case.target(12.0).floor(bytes(&mask), 0.0).calls(10).stock_call(&mask, |t| t.sum(None))
    });
    for (density, target) in [(0.001, 3.5), (0.5, 1.5)] {
        bench.case(GROUP, &format!("nonzero bool, p={density}"), |case| {
            let mask = mask([N], density);
            let case = case.target(target).floor(bytes(&mask) + 8.0 * count(&mask), 0.0);
            case.drop_in(|| tk::nonzero(&mask), || mask.nonzero())
        });
    }
    for (density, target) in [(0.001, 3.5), (0.5, 2.2)] {
        bench.case(GROUP, &format!("masked_select f32, p={density}"), |case| {
            let (t, mask) = (random([N], Kind::Float), mask([N], density));
            let moved = bytes(&mask) + selected_bytes(&t, &mask) + 4.0 * count(&mask);
            let case = case.target(target).floor(moved, 0.0);
            case.drop_in(|| tk::masked_select(&t, &mask), || t.masked_select(&mask))
        });
    }
    bench.case(GROUP, "masked_select, 1024 f32, per call", |case| {
        let (t, mask) = (random([1024], Kind::Float), mask([1024], 0.5));
        let case = case.target(2.0).calls(CALLS_PER_LOOP);
        case.drop_in(|| tk::masked_select(&t, &mask), || t.masked_select(&mask))
    });
    bench.case(GROUP, "masked_scatter_ f32, p=0.5", |case| {
        let (t, source, mask) =
            (random([N], Kind::Float), random([N], Kind::Float), mask([N], 0.5));
        let moved = bytes(&mask) + 2.0 * selected_bytes(&t, &mask) + 4.0 * count(&mask);
        case.target(2.2).floor(moved, 0.0).in_place(
            &t,
            |t| tk::masked_scatter_(t, &mask, &source),
            |t| t.masked_scatter_(&mask, &source),
        )
    });
}
