//! What `install` adds to a stock call, or saves, when the CPU sets the pace.

use std::time::Duration;

use tch_kernels::tch::{Kind, Tensor};

use crate::harness::{Bench, CALLS_PER_LOOP, GPU};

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

/// It also takes a tensor of indices, of the same shape.
type IndexedCall = fn(&Tensor, &Tensor) -> Tensor;

const INDEXED: [(&str, IndexedCall); 5] = [
    ("index_select", |t, index| t.index_select(0, &index.get(0).get(0))),
    ("x[i]", |t, index| t.index(&[Some(&index.get(0).get(0))])),
    ("gather", |t, index| t.gather(2, index, false)),
    ("scatter_", |t, index| t.shallow_clone().scatter_value_(2, index, 1)),
    ("index_fill_", |t, index| t.shallow_clone().index_fill_(0, &index.get(0).get(0), 1)),
];

const COUNTED: [(&str, Call); 3] =
    [("sum", |t| t.sum(None)), ("any", |t| t.any_dim(2, false)), ("cumsum", |t| t.cumsum(2, None))];

/// On integers.
const DECLINED: [(&str, Call); 4] = [
    ("any", |t| t.any()),
    ("add", |t| t + t),
    ("lt with a scalar", |t| t.lt(5)),
    ("to f64", |t| t.to_kind(Kind::Double)),
];

pub fn run(bench: &mut Bench) {
    const SIZE: [i64; 3] = [8, 12, 64];
    let mut measure =
        |name: &str, kind, declined: bool, call: &dyn Fn(&Tensor, &Tensor) -> Tensor| {
            let (outcome, allowance) = if declined { ("declined", 300) } else { ("served", 0) };
            bench.case("small calls", &format!("{name}, {kind:?} [8,12,64], {outcome}"), |case| {
                let t = Tensor::ones(SIZE, (kind, GPU));
                let index = Tensor::randint(SIZE[0], SIZE, (Kind::Int64, GPU));
                let case = case.target(1.0).allowance(Duration::from_nanos(allowance));
                case.calls(CALLS_PER_LOOP).stock_call(&t, |t| call(t, &index))
            });
        };
    for (name, call) in SERVED {
        measure(name, Kind::Half, false, &|t, _| call(t));
    }
    for (name, call) in INDEXED {
        measure(name, Kind::Half, false, &call);
    }
    for (name, call) in COUNTED {
        measure(name, Kind::Bool, false, &|t, _| call(t));
    }
    for (name, call) in DECLINED {
        measure(name, Kind::Int64, true, &|t, _| call(t));
    }
}
