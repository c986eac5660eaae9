//! Each kernel family at ten times the size of its other cases, against ten runs at that size.
//! A ratio of 1 or more means that time grows no faster than the data.

use tch_kernels as tk;
use tch_kernels::tch::{Kind, Tensor};

use crate::harness::{Bench, GPU, mask, random};

type Call = Box<dyn FnMut() -> tk::Result<()>>;

/// Makes the operands for a size, and returns the call on them.
type Op = fn(i64) -> tk::Result<Call>;

fn operands(length: i64, density: f64) -> (Tensor, Tensor) {
    (random([length], Kind::Float), mask([length], density))
}

const OPS: [(&str, i64, Op); 7] = [
    ("where f32", 1 << 28, |n| {
        let (t, mask) = operands(n, 0.5);
        Ok(Box::new(move || tk::where_scalarother(&t, &mask, 0).map(drop)))
    }),
    ("nonzero bool", 1 << 28, |n| {
        let mask = mask([n], 0.5);
        Ok(Box::new(move || tk::nonzero(&mask).map(drop)))
    }),
    ("masked_select f32", 1 << 28, |n| {
        let (t, mask) = operands(n, 0.5);
        Ok(Box::new(move || tk::masked_select(&t, &mask).map(drop)))
    }),
    ("masked_scatter_ f32", 1 << 28, |n| {
        let ((source, mask), mut t) = (operands(n, 0.5), random([n], Kind::Float));
        Ok(Box::new(move || tk::masked_scatter_(&mut t, &mask, &source)))
    }),
    ("masked_copy_ f32 into pinned memory, p=0.1", 1 << 26, |n| {
        let ((src, mask), mut dst) = (operands(n, 0.1), tk::pinned_zeros([n], Kind::Float)?);
        Ok(Box::new(move || tk::masked_copy_(&mut dst, &mask, &src)))
    }),
    ("512 B rows to the host", 1 << 17, |n| {
        let mut table = tk::pinned_zeros([32 * n, 128], Kind::Float)?;
        let (indices, rows) = (
            Tensor::randperm(32 * n, (Kind::Int64, GPU)).narrow(0, 0, n),
            random([n, 128], Kind::Float),
        );
        Ok(Box::new(move || tk::copy_rows_(&mut table, &indices, &rows, ..)))
    }),
    ("changes bf16, 1% changed", 1 << 29, |n| {
        let mut base = random([n], Kind::BFloat16);
        let mut versions = [&base + random([n], Kind::Uint8).lt(2), base.copy()];
        Ok(Box::new(move || {
            versions.reverse();
            tk::changes(&versions[1], &mut base, n / 64)?.wait().map(drop)
        }))
    }),
];

pub fn run(bench: &mut Bench) {
    for (name, length, op) in OPS {
        bench.case("scaling", name, |case| {
            let (mut large, mut small) = (op(10 * length)?, op(length)?);
            case.ours(|| Ok(large()?))
                .baseline("ten small runs", || Ok((0..10).try_for_each(|_| small())?))
                .run()
        });
        tk::memory::empty_cache();
    }
}
