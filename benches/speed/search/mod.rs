//! A seeded random search for cliffs: inputs on which we are slower than stock tch.
//!
//! Each case has a generator of its own, so a filter that names one case draws that same case.

mod copies;
mod draw;
mod drop_ins;
mod picks;

use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use anyhow::Result;
use tch_kernels::tch;

use self::draw::Draw;
use crate::harness::{Bench, Plan};
use crate::report::{COPY_SEARCH, DROP_IN_SEARCH, Row};

pub fn run(bench: &mut Bench, seed: u64, draws: u64) {
    let mut search = |group, op: &str, draws, measure: &dyn Fn(Plan, &mut Draw) -> Result<Row>| {
        for number in 0..draws {
            let name = format!("{op} #{number:03}");
            bench.case(group, &name, |case| {
                let mut hasher = DefaultHasher::new();
                (seed, &name).hash(&mut hasher);
                tch::manual_seed(hasher.finish().cast_signed().abs());
                measure(case.budget(Duration::from_millis(3)), &mut Draw::new(hasher.finish()))
            });
        }
    };
    for (op, measure) in drop_ins::OPS {
        search(DROP_IN_SEARCH, op, draws, &measure);
    }
    let memory = copies::HostMemory::default();
    for (op, measure) in copies::OPS {
        search(COPY_SEARCH, op, draws / 2, &|case, draw| measure(case, draw, &memory));
    }
}
