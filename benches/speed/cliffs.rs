//! Inputs that a kernel made for the usual case handles far worse than stock tch does.

use std::pin::pin;
use std::task::{Context, Waker};
use std::time::Instant;

use anyhow::{Result, ensure};
use futures_executor::block_on;
use tch_kernels::tch::{Device, Kind, Tensor};
use tch_kernels::{self as tk, HostTensor, Stream};

use crate::harness::{Bench, GPU, Plan, assert_equal, installed, mask, random};
use crate::recipes::{self, Chosen};
use crate::report::Row;

const GROUP: &str = "cliffs";
const DROP_IN_TARGET: f64 = 0.95;

pub fn run(bench: &mut Bench) {
    drop_ins(bench);
    copies(bench);
    bench.case(GROUP, "write_rows of one row of a 32 MiB CPU tensor", one_row_of_a_table);
    bench.case(GROUP, "awaiting a 4 MiB download, with 20,000 futures pending", many_futures);
    tk::memory::empty_cache();
}

fn drop_ins(bench: &mut Bench) {
    let mut case = |name: &str, measure: &dyn Fn(Plan) -> Result<Row>| {
        bench.case(GROUP, name, |case| measure(case.target(DROP_IN_TARGET)));
        tk::memory::empty_cache();
    };
    for (values, size) in [("a scalar", &[][..]), ("one row", &[1024])] {
        case(&format!("a[mask] = {values}, 1,000 rows of f32 [10 x 2^20, 1024]"), &|case| {
            assign_few_rows(case, &random(size, Kind::Float))
        });
    }
    case("pad of u8 [100,100] to [10001,10001]", &|case| {
        case.stock_call(&random([100, 100], Kind::Uint8), |t| t.constant_pad_nd([0, 9901, 0, 9901]))
    });
    case("pad of f32 [8,64,65536] with its dimensions reversed", &|case| {
        let t = random([8, 64, 1 << 16], Kind::Float).permute([2, 1, 0]);
        case.stock_call(&t, |t| t.constant_pad_nd([1; 4]))
    });
    case("u8 [3,4000,3000] with its dimensions reversed, made contiguous", &|case| {
        let t = random([3, 4000, 3000], Kind::Uint8).permute([2, 1, 0]);
        case.stock_call(&t, |t| t.contiguous())
    });
    case("cat of 64 u8 [3,599,601] with their dimensions reversed", &|case| {
        let t = random([64, 3, 599, 601], Kind::Uint8).permute([0, 3, 2, 1]);
        let images = t.unbind(0);
        case.stock_call(&t, |_| Tensor::cat(&images, 0))
    });
    case("cat of two column-major f16 [2^18,65], last", &|case| {
        let t = random([65, 1 << 18], Kind::Half).tr();
        case.stock_call(&t, |t| Tensor::cat(&[&*t, &*t], 1))
    });
    for count in [100, 200] {
        case(&format!("stack of {count} u8 [2^20], last"), &|case| {
            let rows = random([count, 1 << 20], Kind::Uint8);
            case.stock_call(&rows, |t| Tensor::stack(&t.unbind(0), 1))
        });
    }
    case("masked_fill_, f32 [128,8,224,224] channels last, mask in NCHW", &|case| {
        let t = random([128, 224, 224, 8], Kind::Float).permute([0, 3, 1, 2]);
        let mask = mask(t.size(), 0.5);
        case.stock_call(&t, |t| t.masked_fill_(&mask, 1.5))
    });
    case("masked_fill_, 5 of each 8 columns of i64 [2^22,8], p=1", &|case| {
        let t = random([1 << 22, 8], Kind::Int64).narrow(1, 0, 5);
        let mask = mask(t.size(), 1.0);
        case.stock_call(&t, |t| t.masked_fill_(&mask, 7))
    });
    case("a[mask] = transposed rows, u8 [16,512,4096]", &|case| {
        let picked = Tensor::arange(16, (Kind::Int64, GPU)).remainder(4).ne(1);
        let rows = random([12, 4096, 512], Kind::Uint8).transpose(1, 2);
        let t = random([16, 512, 4096], Kind::Uint8);
        case.stock_call(&t, |t| t.index_put_(&[Some(&picked)], &rows, false))
    });
    case("fill_ of one column of bf16 [2^23,64]", &|case| {
        case.stock_call(&random([1 << 23, 64], Kind::BFloat16).select(1, 5), |t| t.fill_(1.5))
    });
    let tables: [(_, fn() -> Tensor); 3] = [
        ("bf16 [2048,50257]", || random([2048, 50_257], Kind::BFloat16)),
        ("u8 [1024,150529]", || random([1024, 150_529], Kind::Uint8)),
        ("column-major bf16 [32768,4096]", || random([4096, 32_768], Kind::BFloat16).tr()),
    ];
    for (name, table) in tables {
        case(&format!("a[mask] by rows, p=0.5, {name}"), &|case| {
            let t = table();
            let mask = mask([t.size()[0]], 0.5);
            case.stock_call(&t, |t| t.index(&[Some(&mask)]))
        });
    }
    case("nonzero, transposed, 4.5e9 bool", &|case| {
        let t = mask([67_100, 67_100], 0.001).tr();
        case.stock_call(&t, |t| t.nonzero())
    });
    case("zero_ then add_ on 256 f32, replayed in a graph", &|case| {
        let t = random([256], Kind::Float);
        case.replayed(|| t.shallow_clone().zero_().g_add_scalar_(1))
    });
}

/// The table is too large to check against a copy of it.
fn assign_few_rows(case: Plan, values: &Tensor) -> Result<Row> {
    const ROWS: i64 = 10 << 20;
    let t = Tensor::zeros([ROWS, 1024], (Kind::Float, GPU));
    let mask = Tensor::randperm(ROWS, (Kind::Int64, GPU)).lt(1000);
    let assign = || Ok(t.shallow_clone().f_index_put_(&[Some(&mask)], values, false)?);
    let _ = installed(assign)?;
    assert_equal(&t.index(&[Some(&mask)]), &values.expand([1000, 1024], false))?;
    assert_equal(&t.any_dim(1, false), &mask)?;
    case.ours(assign).installed().baseline("aten", assign).run()
}

fn pinned(t: &Tensor) -> Result<Tensor> {
    let host = t.to(Device::Cpu);
    tk::pin_(&host)?;
    Ok(host)
}

fn copies(bench: &mut Bench) {
    let pageable = |size: &[i64]| random(size, Kind::Float).to(Device::Cpu);
    bench.case(GROUP, "copy_rows_ of all of a pageable f32 [2^23]", |case| {
        let (src, all) = (pageable(&[1 << 23]), Chosen::Range(0..1 << 23));
        recipes::copy_rows(case, (&random(src.size(), Kind::Float), &all), (&src, &all))
    });
    for (direction, to_host) in [("to the GPU", false), ("to the host", true)] {
        bench.case(
            GROUP,
            &format!("copy_rows_ of 2^20 pageable rows of 64 B {direction}"),
            |case| {
                let (table, rows) = (pageable(&[1 << 22, 16]), random([1 << 20, 16], Kind::Float));
                let indices = Tensor::randperm(1 << 22, (Kind::Int64, Device::Cpu));
                let host = (&table, &Chosen::Listed(indices.narrow(0, 0, 1 << 20)));
                let gpu = (&rows, &Chosen::Range(0..1 << 20));
                let (dst, src) = if to_host { (host, gpu) } else { (gpu, host) };
                recipes::copy_rows(case, dst, src)
            },
        );
    }
    bench.case(GROUP, "masked_copy_ into pageable f32 [2^26], p=0.0001", |case| {
        let size = [1 << 26];
        recipes::masked_copy(case, &pageable(&size), &mask(size, 1e-4), &random(size, Kind::Float))
    });
    bench.case(GROUP, "masked_copy_ of f32 [4096,4096] with a transposed pinned mask", |case| {
        let [dst, src] = [(); 2].map(|()| random([4096, 4096], Kind::Float));
        recipes::masked_copy(case, &pinned(&dst)?, &pinned(&mask(src.size(), 0.5))?.tr(), &src)
    });
    bench.case(GROUP, "masked_copy_ of u8 [2^24,3] into pinned memory, mask [2^24,1]", |case| {
        let [dst, src] = [(); 2].map(|()| random([1 << 24, 3], Kind::Uint8));
        recipes::masked_copy(case, &pinned(&dst)?, &mask([1 << 24, 1], 0.5), &src)
    });
    bench.case(GROUP, "to_host of 17 of 32 columns of f32 [2^20,32]", |case| {
        recipes::to_host(case, &random([1 << 20, 32], Kind::Float).narrow(1, 0, 17))
    });
}

fn one_row_of_a_table(case: Plan) -> Result<Row> {
    let table = random([1 << 15, 256], Kind::Float).to(Device::Cpu);
    let (row, target) = (table.narrow(0, 9, 1), Tensor::zeros([1], (Kind::Int64, GPU)));
    let writer = |src: &Tensor, at: i64| {
        let mut host = HostTensor::new(row.zeros_like())?;
        let (src, target) = (src.shallow_clone(), &target);
        anyhow::Ok(move || {
            host.write_rows(target, &src, &[at])?;
            anyhow::Ok(host.tensor()?.double_value(&[0, 7]))
        })
    };
    let mut ours = writer(&table, 9)?;
    ensure!(ours()? == row.double_value(&[0, 7]), "the result is wrong");
    case.target(0.9).ours(ours).baseline("the row alone", writer(&row, 0)?).run()
}

fn many_futures(case: Plan) -> Result<Row> {
    let (t, matrix) = (random([1 << 20], Kind::Float), random([8192, 8192], Kind::Float));
    let side = Stream::new(GPU)?;
    let milliseconds = |others: usize| -> Result<Vec<f64>> {
        side.scope(|| (0..30).for_each(|_| drop(matrix.matmul(&matrix))));
        let end = side.record()?;
        let mut pending: Vec<_> = (0..others).map(|_| (&end).into_future()).collect();
        for future in &mut pending {
            let _ = pin!(future).poll(&mut Context::from_waker(Waker::noop()));
        }
        let times = (0..11).map(|_| {
            let start = Instant::now();
            let _ = block_on(tk::to_host(&t)?)?;
            Ok(start.elapsed().as_secs_f64() * 1e3)
        });
        let times = times.collect();
        ensure!(!end.is_done()?, "the other futures ended too soon");
        end.synchronize()?;
        times
    };
    let _ = tk::to_host(&t)?.wait()?;
    Ok(case.measured(milliseconds(20_000)?, "none pending", milliseconds(0)?))
}
