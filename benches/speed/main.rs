//! Our ops against stock aten, in one process on one GPU. docs/benchmarks.md gives the method.

mod attention;
mod beside;
mod compaction;
mod fused;
mod harness;
mod index;
#[allow(dead_code, reason = "only the tests use some functions")]
#[path = "../../tests/common/layouts.rs"]
mod layouts;
mod map;
mod offload;
#[allow(dead_code, reason = "shared with the benchmark of whole programs")]
mod report;
mod search;
mod select;
#[allow(dead_code, reason = "only the tests read some fields")]
#[path = "../../tests/ops/table/mod.rs"]
mod table;
mod transfer;

use std::path::PathBuf;

use anyhow::Result;
use clap::Parser;

use crate::harness::Bench;

#[derive(Parser)]
struct Arguments {
    /// Run only the cases whose "group/name" contains one of these.
    filters: Vec<String>,
    /// Which random cases the search draws.
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// How many it draws for each record of the op table.
    #[arg(long, default_value_t = 50)]
    draws: u64,
    /// Where to write the results.
    #[arg(long, default_value = "target/benchmark.json")]
    json: PathBuf,
    /// Cargo passes this.
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    let mut bench = Bench::new(arguments.filters, arguments.json)?;
    fused::run(&mut bench);
    attention::run(&mut bench);
    transfer::run(&mut bench);
    offload::run(&mut bench);
    beside::run(&mut bench);
    select::run(&mut bench);
    compaction::run(&mut bench);
    map::run(&mut bench);
    index::run(&mut bench);
    search::run(&mut bench, arguments.seed, arguments.draws);
    bench.finish()
}
