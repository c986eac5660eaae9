//! Copies between the GPU and host memory.

use std::time::Duration;

use anyhow::Result;
use tch_kernels as tk;
use tch_kernels::tch::{Device, Kind, Tensor};

use crate::harness::{
    Bench, CALLS_PER_LOOP, GPU, Plan, assert_equal, bytes, mask, random, selected_bytes,
};
use crate::report::Row;

pub const GROUP: &str = "transfers";
const TABLE_BYTES: i64 = 2 << 30;
const MOVED_BYTES: i64 = 64 << 20;

pub fn run(bench: &mut Bench) {
    for (density, target) in [(0.0001, 3.0), (0.01, 2.2), (0.1, 1.25), (0.5, 1.2), (1.0, 1.8)] {
        bench.case(
            GROUP,
            &format!("masked_copy_, 2^26 f32 into pinned memory, p={density}"),
            |case| masked_copy(case.target(target).density(density), density),
        );
    }
    downloads(bench);
    for (direction, to_host) in [("to the host", true), ("to the GPU", false)] {
        bench.case(GROUP, &format!("copy_rows_, 64 MiB of 512 B rows {direction}"), |case| {
            rows(case, to_host)
        });
    }
    bench.case(GROUP, "changes, 2^29 bf16, 1% changed", |case| changes(case.target(1.5)))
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
    bench.case(GROUP, "to_host, 256 MiB", |case| {
        let t = random([1 << 26], Kind::Float);
        let (ours, host) = (|| anyhow::Ok(tk::to_host(&t)?.wait()?), pinned_like(&t)?);
        assert_equal(&ours()?, &t)?;
        let case = case.target(0.95).floor(0.0, bytes(&t)).ours(ours);
        case.baseline("pinned copy", || Ok(staged(&host, &t))).run()
    });
    bench
        .case(GROUP, "to_host_all, 16 tensors of 64 f32", |case| small_downloads(case.target(0.9)));
}

fn small_downloads(case: Plan) -> Result<Row> {
    let tensors = Vec::from_iter((0..16).map(|_| random([64], Kind::Float)));
    let tensors = Vec::from_iter(&tensors);
    let ours = || anyhow::Ok(tk::to_host_all(&tensors)?.wait()?);
    assert_equal(&Tensor::cat(&ours()?, 0), &Tensor::cat(&tensors, 0))?;
    case.calls(CALLS_PER_LOOP / 10)
        .ours(ours)
        .baseline("cat and one copy", || Ok(Tensor::cat(&tensors, 0).to(Device::Cpu).split(64, 0)))
        .baseline("a copy each", || Ok(Vec::from_iter(tensors.iter().map(|t| t.to(Device::Cpu)))))
        .run()
}

/// Between random rows of a pinned table, and consecutive ones on the GPU.
fn rows(case: Plan, to_host: bool) -> Result<Row> {
    const ROW_BYTES: i64 = 512;
    let table = tk::pinned_zeros([TABLE_BYTES / ROW_BYTES, ROW_BYTES / 4], Kind::Float)?;
    let rows = random([MOVED_BYTES / ROW_BYTES, ROW_BYTES / 4], Kind::Float);
    let indices =
        Tensor::randperm(table.size()[0], (Kind::Int64, GPU)).narrow(0, 0, rows.size()[0]);
    let (fetched, staging, host_indices) =
        (rows.zeros_like(), pinned_like(&rows)?, pinned_like(&indices)?);
    let write = || Ok(tk::copy_rows_(&mut table.shallow_clone(), &indices, &rows, ..)?);
    let read = || Ok(tk::copy_rows_(&mut fetched.shallow_clone(), .., &table, &indices)?);
    write().and_then(|()| read())?;
    assert_equal(&table.index_select(0, &indices.to(Device::Cpu)), &rows)?;
    assert_equal(&fetched, &rows)?;

    let case = case.target_of_floor(0.75).floor(0.0, MOVED_BYTES as f64);
    let indices = || staged(&host_indices, &indices);
    if to_host {
        let stock =
            || Ok(table.shallow_clone().f_index_copy_(0, &indices(), &staged(&staging, &rows))?);
        case.ours(write).baseline("index on host", stock).run()
    } else {
        let stock = || Ok(staged(&fetched, &table.f_index_select_out(&staging, 0, &indices())?));
        case.ours(read).baseline("index on host", stock).run()
    }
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
