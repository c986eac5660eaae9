//! Copies between the GPU and host memory.

use std::time::Duration;

use anyhow::Result;
use tch_kernels as tk;
use tch_kernels::tch::{Cuda, Device, Kind, Tensor};

use crate::harness::{
    Bench, CALLS_PER_LOOP, GPU, Plan, assert_equal, bytes, mask, random, selected_bytes,
};
use crate::report::Row;

const TABLE_BYTES: i64 = 2 << 30;
const MOVED_BYTES: i64 = 64 << 20;

pub fn run(bench: &mut Bench) {
    for (density, target) in [(0.0001, 3.0), (0.01, 2.2), (0.1, 1.5), (0.5, 1.2), (1.0, 1.8)] {
        bench.case("masked copy", &format!("2^26 f32 into pinned memory, p={density}"), |case| {
            masked_copy(
                case.target(target).point("masked_copy_ into pinned memory", density),
                density,
            )
        });
    }
    downloads(bench);
    rows(bench);
    for row_bytes in [96, 400] {
        bench.case("rows", &format!("{row_bytes} B rows to a HostTensor"), |case| {
            split_lines(case, row_bytes)
        });
    }
    bench.case("rows", "changes, 2^29 bf16, 1% changed", |case| changes(case.target(1.5)))
}

fn pinned_like(t: &Tensor) -> Result<Tensor> {
    Ok(tk::pinned_zeros(t.size(), t.kind())?)
}

/// The first `like.numel()` elements of a flat staging buffer, after a copy of `like` into them.
fn staged(buffer: &Tensor, like: &Tensor) -> Tensor {
    let mut front = buffer.narrow(0, 0, like.size()[0]);
    front.copy_(like);
    front
}

fn masked_copy(case: Plan, density: f64) -> Result<Row> {
    let (src, mask) = (random([1 << 26], Kind::Float), mask([1 << 26], density));
    let (dst, host_values, host_mask) =
        (pinned_like(&src)?, pinned_like(&src)?, pinned_like(&mask)?);
    let host_indices = pinned_like(&mask.nonzero().view([-1]))?;
    let target = || dst.shallow_clone();

    let ours = || Ok(tk::masked_copy_(&mut target(), &mask, &src)?);
    let by_index = || {
        let indices = mask.nonzero().view([-1]);
        let values = staged(&host_values, &src.index_select(0, &indices));
        Ok(target()
            .f_index_put_(&[Some(staged(&host_indices, &indices))], &values, false)
            .map(drop)?)
    };
    let on_host = || {
        let (values, mask) = (staged(&host_values, &src), staged(&host_mask, &mask));
        Ok(values.f_where_self_out(&dst, &mask, &dst).map(drop)?)
    };
    let on_gpu = || Ok(target().f_copy_(&src.where_self(&mask, &dst.to(GPU)))?);
    let idiom = || {
        let values = src.index(&[Some(&mask)]).to(Device::Cpu);
        Ok(target().f_index_put_(&[Some(mask.to(Device::Cpu))], &values, false)?)
    };
    for recipe in [&ours as &dyn Fn() -> Result<()>, &by_index, &on_host, &on_gpu] {
        let _ = target().fill_(-1);
        recipe()?;
        assert_equal(&dst, &src.where_scalarother(&mask, -1))?;
    }
    let selected = 4.0 * mask.count_nonzero(None).double_value(&[]);
    let case = case
        .floor(bytes(&mask) + selected_bytes(&src, &mask), selected)
        .budget(Duration::from_secs(1));
    case.ours(ours)
        .baseline("index on host", by_index)
        .baseline("where on host", on_host)
        .baseline("where on GPU", on_gpu)
        .run_then("idiom", idiom)
}

fn downloads(bench: &mut Bench) {
    const GROUP: &str = "downloads";
    for (name, target, pinned) in [("a pinned copy", 0.95, true), ("to(Device::Cpu)", 10.0, false)]
    {
        bench.case(GROUP, &format!("to_host, 256 MiB, against {name}"), |case| {
            let t = random([1 << 26], Kind::Float);
            let (ours, host) = (|| anyhow::Ok(tk::to_host(&t)?.wait()?), pinned_like(&t)?);
            assert_equal(&ours()?, &t)?;
            let stock = || Ok(if pinned { staged(&host, &t) } else { t.to(Device::Cpu) });
            case.target(target).floor(0.0, bytes(&t)).ours(ours).baseline("aten", stock).run()
        });
    }
    bench.case(GROUP, "one scalar, against double_value", |case| {
        let t = random([], Kind::Float);
        let ours = || anyhow::Ok(tk::to_host(&t)?.wait()?.double_value(&[]));
        anyhow::ensure!(ours()? == t.double_value(&[]), "the result is wrong");
        case.target(1.0)
            .calls(CALLS_PER_LOOP)
            .ours(ours)
            .baseline("aten", || Ok(t.double_value(&[])))
            .run()
    });
    bench.case(GROUP, "sixteen tensors of 64 f32, against blocking copies", |case| {
        small_downloads(case.target(4.0), 16, Recipes::Blocking)
    });
    for count in [16, 200] {
        bench.case(GROUP, &format!("{count} tensors of 64 f32, against the best recipe"), |case| {
            small_downloads(case.target(0.9), count, Recipes::Best)
        });
    }
}

enum Recipes {
    Blocking,
    Best,
}

fn small_downloads(case: Plan, count: usize, recipes: Recipes) -> Result<Row> {
    let tensors: Vec<_> = (0..count).map(|_| random([64], Kind::Float)).collect();
    let tensors: Vec<_> = tensors.iter().collect();
    let ours = || anyhow::Ok(tk::to_host_all(&tensors)?.wait()?);
    let blocking = || Ok(tensors.iter().map(|t| t.to(Device::Cpu)).collect());
    let joined = || Ok(Tensor::cat(&tensors, 0).to(Device::Cpu).split(64, 0));
    let queued = || {
        let copies = tensors.iter().map(|t| t.to_device_(Device::Cpu, Kind::Float, true, false));
        let copies = copies.collect();
        Cuda::synchronize(0);
        Ok(copies)
    };
    for recipe in [&ours as &dyn Fn() -> Result<Vec<Tensor>>, &blocking, &joined, &queued] {
        assert_equal(&Tensor::cat(&recipe()?, 0), &Tensor::cat(&tensors, 0))?;
    }
    let case = case.calls(CALLS_PER_LOOP / 10).ours(ours);
    match recipes {
        Recipes::Blocking => case.baseline("aten", blocking),
        Recipes::Best => case.baseline("cat and one copy", joined).baseline("non-blocking", queued),
    }
    .run()
}

/// Distinct random rows of the table, and as many random rows on the GPU.
fn pick_rows(row_bytes: i64) -> (Tensor, Tensor) {
    let count = MOVED_BYTES / row_bytes;
    let indices = Tensor::randperm(TABLE_BYTES / row_bytes, (Kind::Int64, GPU)).narrow(0, 0, count);
    (indices, random([count, row_bytes / 4], Kind::Float))
}

fn rows(bench: &mut Bench) {
    let memory = std::cell::LazyCell::new(|| {
        tk::pinned_zeros([TABLE_BYTES / 4], Kind::Float).expect("2 GiB of host memory")
    });
    for (row_bytes, target) in [(64, 0.55), (512, 0.75), (4096, 0.85)] {
        for (direction, to_host) in [("to the host", true), ("to the GPU", false)] {
            bench.case(
                "rows",
                &format!("{row_bytes} B rows {direction}, against the link"),
                |case| {
                    let (table, (indices, rows)) =
                        (memory.unfold(0, row_bytes / 4, row_bytes / 4), pick_rows(row_bytes));
                    let (fetched, staging, host_indices) =
                        (rows.zeros_like(), pinned_like(&rows)?, pinned_like(&indices)?);
                    let write =
                        || Ok(tk::copy_rows_(&mut table.shallow_clone(), &indices, &rows, ..)?);
                    let read =
                        || Ok(tk::copy_rows_(&mut fetched.shallow_clone(), .., &table, &indices)?);
                    write().and_then(|()| read())?;
                    assert_equal(&table.index_select(0, &indices.to(Device::Cpu)), &rows)?;
                    assert_equal(&fetched, &rows)?;

                    let case = case.target(target).floor(0.0, MOVED_BYTES as f64);
                    let indices = || staged(&host_indices, &indices);
                    if to_host {
                        let stock = || {
                            Ok(table.shallow_clone().f_index_copy_(
                                0,
                                &indices(),
                                &staged(&staging, &rows),
                            )?)
                        };
                        case.ours(write)
                            .baseline("link", || Ok(staged(&staging, &rows)))
                            .run_then("stock", stock)
                    } else {
                        let stock = || {
                            Ok(staged(
                                &fetched,
                                &table.f_index_select_out(&staging, 0, &indices())?,
                            ))
                        };
                        case.ours(read)
                            .baseline("link", || Ok(staged(&fetched, &staging)))
                            .run_then("stock", stock)
                    }
                },
            );
        }
    }
}

/// Rows that share host lines with their neighbours. `copy_rows_` writes parts of those lines.
fn split_lines(case: Plan, row_bytes: i64) -> Result<Row> {
    let new_table = || tk::pinned_zeros([TABLE_BYTES / row_bytes, row_bytes / 4], Kind::Float);
    let (mut table, mut plain) = (tk::HostTensor::new(new_table()?)?, new_table()?);
    let (indices, rows) = pick_rows(row_bytes);
    let mut packed = pinned_like(&rows)?;
    table.write_rows(&indices, &rows, ..)?;
    assert_equal(&table.tensor()?.index_select(0, &indices.to(Device::Cpu)), &rows)?;
    let order = indices.argsort(0, false);
    case.target(1.0)
        .floor(0.0, bytes(&rows))
        .ours(|| Ok(table.write_rows(&indices, &rows, ..)?))
        .baseline("copy_rows_", || Ok(tk::copy_rows_(&mut plain, &indices, &rows, ..)?))
        .also("to consecutive rows", || Ok(tk::copy_rows_(&mut packed, .., &rows, &order)?))
        .run()
}

fn changes(case: Plan) -> Result<Row> {
    const N: i64 = 1 << 29;
    let initial = random([N], Kind::BFloat16);
    let versions = [&initial + mask([N], 0.01) * 8_i64, initial.copy()];
    let capacity = N / 64;
    let (host_indices, host_values) =
        (tk::pinned_zeros([capacity], Kind::Int64)?, tk::pinned_zeros([capacity], Kind::BFloat16)?);

    // Each side has a base of its own, and turns it from one version into the other.
    let (mut our_base, mut our_versions) = (initial.copy(), versions.iter().cycle());
    let mut ours = || {
        anyhow::Ok(
            tk::changes(our_versions.next().expect("a cycle"), &mut our_base, capacity)?.wait()?,
        )
    };
    let (mut base, mut stock_versions) = (initial, versions.iter().cycle());
    let mut stock = || {
        let current = stock_versions.next().expect("a cycle");
        let indices = current
            .view_dtype(Kind::Int16)
            .ne_tensor(&base.view_dtype(Kind::Int16))
            .nonzero()
            .view([-1]);
        let values = current.index_select(0, &indices);
        let _ = base.f_index_copy_(0, &indices, &values)?;
        anyhow::Ok((staged(&host_indices, &indices), staged(&host_values, &values)))
    };
    let (found, (indices, values)) = (ours()?, stock()?);
    assert_equal(&found.indices, &indices)?;
    assert_equal(&found.values, &values)?;
    let case = case.floor(2.0 * bytes(&versions[0]), bytes(&indices) + bytes(&values));
    case.ours(ours).baseline("aten", stock).run()
}
