//! Gathers, scatters and counts of a mask, as stock calls under `install`.

use tch_kernels::tch::Kind::{self, BFloat16, Float};
use tch_kernels::tch::Tensor;

use crate::harness::{Bench, GPU, assert_equal, bytes, installed, mask, random};

const ELEMENTS: i64 = 1 << 27;

/// The tensor, a random permutation of one of its dimensions, and a second tensor like the first.
struct Inputs {
    t: Tensor,
    index: Tensor,
    other: Tensor,
}

impl Inputs {
    /// The permutation of dimension 1 of three, repeated over the other two.
    fn expanded_index(&self) -> Tensor {
        self.index.unsqueeze(1).expand_as(&self.t)
    }

    fn target(&self) -> Tensor {
        self.other.shallow_clone()
    }
}

/// The floor is to read the tensor and the permutation once, and to write as much as the tensor.
fn permute(
    bench: &mut Bench,
    name: &str,
    ratio: f64,
    (size, kind, dim): (&[i64], Kind, usize),
    call: fn(&Inputs) -> Tensor,
) {
    bench.case("index", name, |case| {
        let index = Tensor::randperm(size[dim], (Kind::Int64, GPU));
        let mut inputs = Inputs { t: random(size, kind), index, other: random(size, kind) };
        // A write must not find its result there already.
        let expected = call(&inputs).copy();
        let _ = inputs.other.zero_();
        assert_equal(&installed(|| call(&inputs)), &expected)?;
        drop(expected);
        let case =
            case.floor(2.0 * bytes(&inputs.t) + bytes(&inputs.index), 0.0).target(ratio).calls(10);
        case.ours(|| Ok(call(&inputs))).installed().baseline("aten", || Ok(call(&inputs))).run()
    });
}

fn count(bench: &mut Bench, name: &str, ratio: f64, size: &[i64], call: fn(&Tensor) -> Tensor) {
    bench.case("mask counts", name, |case| {
        let flags = mask(size, 0.5);
        let case = case.floor(bytes(&flags) + bytes(&call(&flags)), 0.0).target(ratio).calls(10);
        case.stock_call(&flags, |flags| call(flags))
    });
}

pub fn run(bench: &mut Bench) {
    let select: fn(&Inputs) -> Tensor = |x| x.t.index_select(0, &x.index);
    for (length, ratio) in [(16, 9.0), (100, 1.8), (3, 0.95)] {
        let rows = (&[ELEMENTS / length, length][..], Float, 0);
        permute(bench, &format!("index_select, f32 rows of {length}"), ratio, rows, select);
        permute(bench, &format!("x[i], f32 rows of {length}"), ratio, rows, |x| {
            x.t.index(&[Some(&x.index)])
        });
    }
    permute(
        bench,
        "index_select, bf16 rows of 767",
        0.95,
        (&[ELEMENTS / 767, 767], BFloat16, 0),
        select,
    );
    permute(
        bench,
        "index_select of 8 beams, bf16 [8,32,4095,128]",
        2.2,
        (&[8, 32, 4095, 128], BFloat16, 0),
        select,
    );

    let z = |dim| (&[64, 2048, 1024][..], BFloat16, dim);
    permute(bench, "z = bf16 [64,2048,1024], index_select on dimension 1", 1.9, z(1), |x| {
        x.t.index_select(1, &x.index)
    });
    permute(bench, "z, index_select on the last dimension", 1.3, z(2), |x| {
        x.t.index_select(2, &x.index)
    });
    permute(bench, "z, gather with an expanded index", 1.9, z(1), |x| {
        x.t.gather(1, &x.expanded_index(), false)
    });
    permute(bench, "z, scatter_ with an expanded index", 1.8, z(1), |x| {
        x.target().scatter_(1, &x.expanded_index(), &x.t)
    });

    let copy: fn(&Inputs) -> Tensor = |x| x.target().index_copy_(0, &x.index, &x.t);
    let long_rows = (&[ELEMENTS / 4096, 4096][..], BFloat16, 0);
    permute(bench, "index_copy_, bf16 rows of 4096", 1.9, long_rows, copy);
    permute(bench, "y[i] = x, bf16 rows of 4096", 2.7, long_rows, |x| {
        x.target().index_put_(&[Some(&x.index)], &x.t, false)
    });
    permute(bench, "index_copy_, f32 rows of 16", 1.2, (&[ELEMENTS / 16, 16], Float, 0), copy);

    count(bench, "sum of 2^28", 12.0, &[1 << 28], |t| t.sum(None));
    count(bench, "sum of 2^28, over rows of 1024", 11.0, &[1 << 18, 1024], |t| {
        t.sum_dim_intlist(1, false, None)
    });
    count(bench, "sum of 2^28, over rows of 1001", 0.95, &[(1 << 28) / 1001, 1001], |t| {
        t.sum_dim_intlist(1, false, None)
    });
    count(bench, "sum of 2^28, over 1024 columns", 0.95, &[1 << 18, 1024], |t| {
        t.sum_dim_intlist(0, false, None)
    });
    count(bench, "any of 2^28, over rows of 64", 8.0, &[1 << 22, 64], |t| t.any_dim(1, false));
    count(bench, "cumsum of 2^26", 2.3, &[1 << 26], |t| t.cumsum(0, None));
    count(bench, "cumsum of 2^26, by rows of 4096", 2.3, &[1 << 14, 4096], |t| t.cumsum(1, None));
}
