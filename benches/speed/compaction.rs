//! `nonzero` and the masked gathers and scatters.

use anyhow::Result;
use tch_kernels as tk;
use tch_kernels::tch::{Kind, Tensor};

use crate::harness::{Bench, CALLS_PER_LOOP, Plan, bytes, mask, random, selected_bytes};
use crate::report::Row;

const GROUP: &str = "compaction";
const N: i64 = 1 << 28;

fn count(mask: &Tensor) -> f64 {
    mask.count_nonzero(None).double_value(&[])
}

fn nonzero(case: Plan, t: &Tensor) -> Result<Row> {
    case.drop_in(|| tk::nonzero(t), || t.nonzero())
}

fn nonzero_padded(case: Plan, t: &Tensor, capacity: i64) -> Result<Row> {
    let ours = || Ok(tk::nonzero_padded(t, capacity)?.values().shallow_clone());
    case.drop_in(ours, || t.nonzero_static(capacity, -1))
}

fn masked_select(case: Plan, t: &Tensor, mask: &Tensor) -> Result<Row> {
    case.drop_in(|| tk::masked_select(t, mask), || t.masked_select(mask))
}

pub fn run(bench: &mut Bench) {
    bench.case(GROUP, "count_nonzero bool", |case| {
        let mask = mask([N], 0.5);
        case.target(12.0)
            .floor(bytes(&mask), 0.0)
            .drop_in(|| tk::count_nonzero(&mask, None), || mask.count_nonzero(None))
    });
    let shapes = [
        ("", &[N][..], 0.001, 3.5),
        ("", &[N], 0.5, 1.5),
        (", rows of 1024", &[N / 1024, 1024], 0.5, 2.0),
    ];
    for (note, size, density, target) in shapes {
        bench.case(GROUP, &format!("nonzero bool{note}, p={density}"), |case| {
            let mask = mask(size, density);
            nonzero(
                case.target(target)
                    .floor(bytes(&mask) + 8.0 * size.len() as f64 * count(&mask), 0.0),
                &mask,
            )
        });
    }
    bench.case(GROUP, "nonzero_padded against nonzero_static, p=0.001", |case| {
        let (mask, capacity) = (mask([N], 0.001), N / 800);
        nonzero_padded(
            case.target(4.0).floor(bytes(&mask) + 8.0 * capacity as f64, 0.0),
            &mask,
            capacity,
        )
    });
    for (density, target) in [(0.001, 3.5), (0.5, 2.2)] {
        bench.case(GROUP, &format!("masked_select f32, p={density}"), |case| {
            let (t, mask) = (random([N], Kind::Float), mask([N], density));
            let moved = bytes(&mask) + selected_bytes(&t, &mask) + 4.0 * count(&mask);
            masked_select(case.target(target).floor(moved, 0.0), &t, &mask)
        });
    }
    for (density, target) in [(0.001, 12.0), (0.5, 2.2)] {
        bench.case(GROUP, &format!("masked_scatter_ f32, p={density}"), |case| {
            let (t, source, mask) =
                (random([N], Kind::Float), random([N], Kind::Float), mask([N], density));
            let moved = bytes(&mask) + 2.0 * selected_bytes(&t, &mask) + 4.0 * count(&mask);
            let case = case.target(target).floor(moved, 0.0);
            case.in_place(
                &t,
                |t| tk::masked_scatter_(t, &mask, &source),
                |t| t.masked_scatter_(&mask, &source),
            )
        });
    }

    let (small, small_mask) = (random([1024], Kind::Float).relu(), mask([1024], 0.5));
    bench.case(GROUP, "nonzero, 1024 f32, per call", |case| {
        nonzero(case.target(1.5).calls(CALLS_PER_LOOP), &small)
    });
    bench.case(GROUP, "masked_select, 1024 f32, per call", |case| {
        masked_select(case.target(2.0).calls(CALLS_PER_LOOP), &small, &small_mask)
    });
    bench.case(GROUP, "nonzero_padded against nonzero_static, 1024 f32, per call", |case| {
        nonzero_padded(case.target(2.0).calls(CALLS_PER_LOOP), &small, 1024)
    })
}
