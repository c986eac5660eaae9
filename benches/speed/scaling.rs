//! Each kernel family at ten times the size of its other cases, against ten runs at that size.
//! A ratio of 1 or more means that time grows no faster than the data.

use anyhow::Result;
use tch_kernels as tk;
use tch_kernels::tch::nn::{self, OptimizerConfig};
use tch_kernels::tch::{Device, Kind, Tensor};

use crate::harness::{Bench, GPU, assert_equal, installed, mask, random};

type Call = Box<dyn FnMut() -> Result<()>>;

/// Makes the operands for a size, checks one call on them against aten, and returns that call.
type Op = fn(i64) -> Result<Call>;

fn operands(length: i64, density: f64) -> (Tensor, Tensor) {
    (random([length], Kind::Float), mask([length], density))
}

/// A stock call under `install`.
fn stock_call(call: impl Fn() -> Tensor + 'static) -> Result<Call> {
    assert_equal(&installed(&call), &call())?;
    Ok(Box::new(move || {
        drop(installed(&call));
        Ok(())
    }))
}

const OPS: [(&str, i64, Op); 12] = [
    ("where f32", 1 << 28, |n| {
        let (t, mask) = operands(n, 0.5);
        stock_call(move || t.where_scalarother(&mask, 0))
    }),
    ("nonzero bool", 1 << 28, |n| {
        let mask = mask([n], 0.5);
        stock_call(move || mask.nonzero())
    }),
    ("masked_select f32", 1 << 28, |n| {
        let (t, mask) = operands(n, 0.5);
        stock_call(move || t.masked_select(&mask))
    }),
    ("masked_scatter_ f32", 1 << 28, |n| {
        let (source, mask) = operands(n, 0.5);
        let mut t = source.zeros_like();
        tk::masked_scatter_(&mut t, &mask, &source)?;
        // A part at a time, because aten's scratch for the whole would not fit.
        let mut used = 0;
        for (found, mask) in t.split(1 << 28, 0).iter().zip(mask.split(1 << 28, 0)) {
            assert_equal(
                found,
                &found.zeros_like().masked_scatter(&mask, &source.slice(0, used, None, 1)),
            )?;
            used += mask.count_nonzero(None).int64_value(&[]);
        }
        Ok(Box::new(move || Ok(tk::masked_scatter_(&mut t, &mask, &source)?)))
    }),
    ("cumsum bool", 1 << 26, |n| {
        let mask = mask([n], 0.5);
        stock_call(move || mask.cumsum(0, None))
    }),
    ("transpose bf16", 1 << 27, |n| {
        let t = random([n / 16384, 16384], Kind::BFloat16);
        stock_call(move || t.tr().contiguous())
    }),
    ("add of a row, bf16", 1 << 27, |n| {
        let (t, row) = (random([n / 4096, 4096], Kind::BFloat16), random([4096], Kind::BFloat16));
        stock_call(move || &t + &row)
    }),
    ("index_select, f32 rows of 100", 1 << 20, |n| {
        let (t, index) = (random([n, 100], Kind::Float), Tensor::randperm(n, (Kind::Int64, GPU)));
        stock_call(move || t.index_select(0, &index))
    }),
    ("SGD step", 1 << 26, |n| {
        let variables = nn::VarStore::new(GPU);
        let (weight, slope) = (variables.root().zeros("weight", &[n]), random([n], Kind::Float));
        weight.dot(&slope).backward();
        nn::Sgd::default().build(&variables, 0.5)?.step();
        let expected = weight.detach() * 2_i64;
        let optimizer = tk::Optimizer::new(nn::Sgd::default(), &variables, 0.5)?;
        optimizer.step()?;
        assert_equal(&weight, &expected)?;
        Ok(Box::new(move || Ok(optimizer.step()?)))
    }),
    ("masked_copy_ f32 into pinned memory, p=0.1", 1 << 26, |n| {
        let ((src, mask), mut dst) = (operands(n, 0.1), tk::pinned_zeros([n], Kind::Float)?);
        tk::masked_copy_(&mut dst, &mask, &src)?;
        assert_equal(&dst, &src.where_scalarother(&mask, 0))?;
        Ok(Box::new(move || Ok(tk::masked_copy_(&mut dst, &mask, &src)?)))
    }),
    ("512 B rows to the host", 1 << 17, |n| {
        let mut table = tk::pinned_zeros([32 * n, 128], Kind::Float)?;
        let indices = Tensor::randperm(32 * n, (Kind::Int64, GPU)).narrow(0, 0, n);
        let rows = random([n, 128], Kind::Float);
        tk::copy_rows_(&mut table, &indices, &rows, ..)?;
        assert_equal(&table.index_select(0, &indices.to(Device::Cpu)), &rows)?;
        Ok(Box::new(move || Ok(tk::copy_rows_(&mut table, &indices, &rows, ..)?)))
    }),
    ("changes bf16, 1% changed", 1 << 29, |n| {
        let mut base = random([n], Kind::BFloat16);
        let mut versions = [base.copy(), &base + random([n], Kind::Uint8).lt(2)];
        let found = tk::changes(&versions[1], &mut base, n / 64)?.wait()?;
        let [old, new] = versions.each_ref().map(|t| t.view_dtype(Kind::Int16));
        let changed = old.ne_tensor(&new).nonzero().view([-1]);
        assert_equal(&found.indices, &changed)?;
        assert_equal(&found.values, &versions[1].index_select(0, &changed))?;
        Ok(Box::new(move || {
            versions.reverse();
            Ok(tk::changes(&versions[1], &mut base, n / 64)?.wait().map(drop)?)
        }))
    }),
];

pub fn run(bench: &mut Bench) {
    for (name, length, op) in OPS {
        bench.case("scaling", name, |case| {
            let (mut large, mut small) = (op(10 * length)?, op(length)?);
            // The small runs' memory is that of one. Both targets leave a tenth for noise and rounding.
            case.target(0.9)
                .target_of_memory(11.0)
                .ours(&mut large)
                .baseline("ten small runs", || (0..10).try_for_each(|_| small()))
                .run()
        });
        tk::memory::empty_cache();
    }
}
