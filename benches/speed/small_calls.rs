//! What `install` adds to a stock call, or saves, when the CPU sets the pace.

use std::time::Duration;

use tch_kernels::tch::{Kind, Tensor};

use crate::harness::{Bench, CALLS_PER_LOOP, random};

type Call = fn(&Tensor) -> Tensor;

const SERVED: [(&str, Call); 12] = [
    ("add", |t| t + t),
    ("mul_", |t| t.shallow_clone().g_mul_(t)),
    ("add of a row", |t| t + t.get(0)),
    ("div by a scalar", |t| t / 8.0),
    ("lt with a scalar", |t| t.lt(0.5)),
    ("contiguous", |t| t.transpose(0, 1).contiguous()),
    ("to f32", |t| t.to_kind(Kind::Float)),
    ("cat", |t| Tensor::cat(&[t, t], 2)),
    ("stack", |t| Tensor::stack(&[t, t], 3)),
    ("roll", |t| t.roll([1], [2])),
    ("pad", |t| t.constant_pad_nd([1, 1])),
    ("triu", |t| t.triu(0)),
];

/// On integers.
const DECLINED: [(&str, Call); 3] = [
    ("add", |t| t + t),
    ("lt with a scalar", |t| t.lt(5)),
    ("to f64", |t| t.to_kind(Kind::Double)),
];

pub fn run(bench: &mut Bench) {
    let groups = [
        ("served", Kind::Half, Duration::ZERO, &SERVED[..]),
        ("declined", Kind::Int64, Duration::from_nanos(300), &DECLINED),
    ];
    for (outcome, kind, allowance, calls) in groups {
        for (name, call) in calls {
            bench.case("small calls", &format!("{name}, {kind:?} [8,12,64], {outcome}"), |case| {
                let t = random([8, 12, 64], kind).sign().abs();
                case.target(1.0)
                    .allowance(allowance)
                    .calls(CALLS_PER_LOOP)
                    .stock_call(&t, |t| call(t))
            });
        }
    }
}
