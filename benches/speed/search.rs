//! A seeded random search for cliffs: calls that are much slower under `install` than without.
//!
//! The ops and the layouts are those of the tests. Each case has a generator of its own, so a filter
//! that names one case draws that same case.

use std::fmt;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use anyhow::{Result, anyhow};
use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use tch_kernels::tch::{self, Kind};

use crate::harness::{Bench, Plan, assert_equal, installed, mask, random};
use crate::layouts::{Arrangement, ONE_KIND_PER_WIDTH, View};
use crate::report::{Row, SEARCH};
use crate::table::{Op, Sample};

/// A smaller loss on an odd layout is not worth a rule of its own.
const TARGET: f64 = 0.75;

#[derive(Debug)]
struct Draw {
    kind: Kind,
    /// Of `t`, the mask and the other operand.
    views: [View; 3],
    density: f64,
}

impl fmt::Display for Draw {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}, p={}", self.kind, self.density)?;
        self.views.iter().try_for_each(|View { size, stride, offset }| {
            write!(f, ", {size:?} by {stride:?} at {offset}")
        })
    }
}

/// Of 2^10 to 2^25 elements.
fn shapes() -> impl Strategy<Value = Vec<i64>> {
    let length = prop_oneof![1..6_i64, 6..70_i64, (3..11).prop_map(|n| 1_i64 << n), 70..3000_i64];
    (prop::collection::vec(length, 0..4), 10.0..25.0, any::<prop::sample::Index>()).prop_map(
        |(mut shape, log_elements, place): (_, f64, _)| {
            let elements = log_elements.exp2() as i64;
            while shape.iter().product::<i64>() > elements {
                shape.pop();
            }
            let rest = elements / shape.iter().product::<i64>();
            shape.insert(place.index(shape.len() + 1), rest);
            shape
        },
    )
}

fn draws(op: &Op) -> impl Strategy<Value = Draw> + use<> {
    let kinds = Vec::from_iter(ONE_KIND_PER_WIDTH.into_iter().filter(|&kind| op.takes(kind)));
    let density = prop::sample::select(&[0.001, 0.03, 0.5, 0.97]);
    let arrangements = prop::array::uniform(Arrangement::strategy());
    (prop::sample::select(kinds), shapes(), arrangements, density).prop_map(
        |(kind, shape, [t, mask, other], density)| {
            let views = [t.view(&shape, false), mask.view(&shape, true), other.view(&shape, true)];
            Draw { kind, views, density }
        },
    )
}

fn measure(case: Plan, op: &Op, Draw { kind, views, density }: &Draw) -> Result<Row> {
    let flags = |view: &View| mask([view.buffer_length()], *density);
    let values = |view: &View| random([view.buffer_length()], *kind);
    let original = if op.finds_zeros { flags(&views[0]).to_kind(*kind) } else { values(&views[0]) };
    let mut buffer = original.copy();
    let sample = (op.sample)(Sample {
        t: views[0].of(&buffer),
        mask: views[1].of(&flags(&views[1])),
        other: views[2].of(&values(&views[2])),
        value: 3.0,
    })?;
    let call = || anyhow::Ok((op.stock)(&sample)?);
    let expected = call()?.copy();
    buffer.copy_(&original);
    assert_equal(&installed(call)?, &expected)?;
    let is_small = views.iter().all(|view| view.size.iter().product::<i64>() <= 1 << 20);
    let case = case.target(TARGET).calls(if is_small { 10 } else { 1 });
    case.budget(Duration::from_millis(5)).ours(call).installed().baseline("aten", call).run()
}

pub fn run(bench: &mut Bench, seed: u64, count: u64) {
    for (op, number) in Op::all().flat_map(|op| (0..count).map(move |number| (op, number))) {
        let name = format!("{op:?} #{number:02}");
        bench.case(SEARCH, &name, |case| {
            let mut hasher = DefaultHasher::new();
            (seed, &name).hash(&mut hasher);
            tch::manual_seed(hasher.finish().cast_signed().abs());
            let config = Config { rng_seed: RngSeed::Fixed(hasher.finish()), ..Config::default() };
            let tree = draws(op).new_tree(&mut TestRunner::new(config));
            let draw = tree.map_err(|reason| anyhow!("{reason}"))?.current();
            measure(case.described(&draw.to_string()), op, &draw)
        });
    }
}
