//! Every op in the tests' op table, over sizes, widths, densities and awkward layouts, in search of losses.

use std::time::Duration;

use anyhow::Result;
use tch_kernels::tch::{Kind, Tensor};

use crate::harness::{Bench, GPU, Plan, assert_equal, installed, mask, random};
use crate::report::{Row, SWEEP};
use crate::table::{Op, Sample};

const WIDTHS: [Kind; 5] =
    [Kind::Uint8, Kind::BFloat16, Kind::Float, Kind::Int64, Kind::ComplexDouble];
/// Large enough to be bound by memory, and small enough for a quick sweep.
const N: i64 = 1 << 25;

fn plain(size: &[i64], kind: Kind, mask: Tensor) -> Sample {
    Sample { t: random(size, kind), mask, other: random(size, kind), value: 3.0 }
}

/// `view` of three buffers of `size`.
fn viewed(size: &[i64], kind: Kind, view: impl Fn(Tensor) -> Tensor) -> Sample {
    Sample {
        t: view(random(size, kind)),
        mask: view(mask(size, 0.5)),
        other: view(random(size, kind)),
        value: 3.0,
    }
}

type Layout = fn(Kind) -> Sample;

const LAYOUTS: [(&str, Layout); 16] = [
    ("clustered mask", |kind| {
        plain(&[N], kind, mask([N / 512, 1], 0.3).expand([-1, 512], false).reshape([N]))
    }),
    ("odd shape", |kind| plain(&[331, 317, 313], kind, mask([317, 313], 0.5))),
    ("mask per row of 3", |kind| plain(&[N / 4, 3], kind, mask([N / 4, 1], 0.5))),
    ("mask per row of 37", |kind| plain(&[N / 32, 37], kind, mask([N / 32, 1], 0.5))),
    ("mask per column of 16", |kind| {
        plain(&[N / 16, 16], kind, Tensor::arange(16, (Kind::Int, GPU)).remainder(3).eq(0))
    }),
    ("mask per column of 2048", |kind| plain(&[N / 2048, 2048], kind, mask([2048], 0.5))),
    ("mask shared by 30 planes", |kind| plain(&[30, 1024, 1024], kind, mask([1024, 1024], 0.05))),
    ("all transposed", |kind| viewed(&[4096, N / 4096], kind, |t| t.tr())),
    ("mask transposed", |kind| plain(&[4096, N / 4096], kind, mask([N / 4096, 4096], 0.5).tr())),
    ("tensor transposed", |kind| Sample {
        t: random([N / 4096, 4096], kind).tr(),
        ..viewed(&[4096, N / 4096], kind, |t| t)
    }),
    ("all at offset 1", |kind| viewed(&[N + 1], kind, |t| t.narrow(0, 1, N))),
    ("mask at offset 3", |kind| plain(&[N], kind, mask([N + 3], 0.5).narrow(0, 3, N))),
    ("every second element", |kind| viewed(&[N], kind, |t| t.slice(0, 0, None, 2))),
    ("100 of each 101 columns", |kind| viewed(&[N / 128, 101], kind, |t| t.narrow(1, 1, 100))),
    ("5 of each 8 columns", |kind| viewed(&[N / 8, 8], kind, |t| t.narrow(1, 0, 5))),
    ("channels last", |kind| Sample {
        mask: mask([32, 1, 128, 128], 0.5),
        ..viewed(&[32, 128, 128, 64], kind, |t| t.permute([0, 3, 1, 2]))
    }),
];

/// `original` holds the values of `t`, which earlier ops may have changed.
fn measure(case: Plan, op: &Op, shared: &Sample, original: &Tensor) -> Result<Row> {
    let restore = || shared.target().copy_(if op.finds_zeros { &shared.mask } else { original });
    restore();
    let [t, mask, other] = [&shared.t, &shared.mask, &shared.other].map(Tensor::shallow_clone);
    let sample = (op.sample)(Sample { t, mask, other, value: shared.value })?;
    let stock = || Ok((op.stock)(&sample)?);
    let direct = op.ours.map(|ours| {
        let sample = &sample;
        move || Ok(ours(sample)?)
    });

    let expected = stock()?.copy();
    let check = |call: &dyn Fn() -> Result<Tensor>| {
        restore();
        assert_equal(&call()?, &expected)
    };
    check(&|| installed(stock))?;
    direct.as_ref().map(|direct| check(direct)).transpose()?;
    drop(expected);
    match direct {
        Some(direct) => {
            case.ours(direct).baseline("aten", stock).also("installed", stock).installed()
        }
        None => case.ours(stock).installed().baseline("aten", stock),
    }
    .run()
}

/// Runs each op on one sample. `point` places the cases on a chart.
fn each_op(
    bench: &mut Bench,
    (kind, label): (Kind, &str),
    point: Option<(&str, f64)>,
    varies_only_the_mask: bool,
    make: impl FnOnce() -> Sample,
) {
    let shared = std::cell::LazyCell::new(|| {
        let sample = make();
        (sample.t.copy(), sample)
    });
    for op in Op::all().filter(|op| op.takes(kind) && (op.takes_mask || !varies_only_the_mask)) {
        bench.case(SWEEP, &format!("{op:?}, {kind:?}, {label}"), |case| {
            let (original, sample) = &*shared;
            let calls = if sample.t.numel() <= 1 << 20 { 20 } else { 1 };
            let case = case.target(0.95).calls(calls).budget(Duration::from_millis(8));
            // The charts have room for the free functions alone.
            let case = match point.filter(|_| op.ours.is_some() && op.variant.is_none()) {
                Some((axis, x)) => case.point(&format!("{axis}: {}", op.name), x),
                None => case,
            };
            measure(case, op, sample, original)
        });
    }
}

pub fn run(bench: &mut Bench) {
    for kind in WIDTHS {
        let charted = |axis, x| (kind == Kind::Float).then_some((axis, x));
        for power in [0, 6, 10, 14, 17, 20, 23, 26, 28] {
            let size = [1_i64 << power];
            let point = charted("size", size[0] as f64);
            each_op(bench, (kind, &format!("2^{power}")), point, false, || {
                plain(&size, kind, mask(size, 0.5))
            });
        }
        for density in [0.0, 0.001, 0.01, 0.03, 0.1, 0.5, 0.9, 1.0] {
            let point = charted("density", density).filter(|_| density > 0.0);
            each_op(bench, (kind, &format!("p={density}")), point, true, || {
                plain(&[N], kind, mask([N], density))
            });
        }
        for (name, layout) in LAYOUTS {
            each_op(bench, (kind, name), None, name.contains("mask"), || layout(kind));
        }
    }
}
