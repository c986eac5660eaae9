//! Our ops against stock aten, in one process on one GPU. docs/benchmarks.md gives the method.

mod beside;
mod cliffs;
mod compaction;
mod harness;
mod index;
mod map;
mod offload;
mod recipes;
mod report;
mod scaling;
mod search;
mod select;
mod small_calls;
mod sweep;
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
    /// Also run the group "scaling", which needs 70 GiB of GPU memory.
    #[arg(long)]
    scaling: bool,
    /// Which random cases the search for cliffs draws.
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// How many it draws for each drop-in. Each copy to or from the host gets half as many.
    #[arg(long, default_value_t = 100)]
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
    let mut bench = Bench::new(arguments.filters)?;
    transfer::run(&mut bench);
    offload::run(&mut bench);
    beside::run(&mut bench);
    select::run(&mut bench);
    compaction::run(&mut bench);
    map::run(&mut bench);
    index::run(&mut bench);
    small_calls::run(&mut bench);
    cliffs::run(&mut bench);
    sweep::run(&mut bench);
    search::run(&mut bench, arguments.seed, arguments.draws);
    if arguments.scaling {
        scaling::run(&mut bench);
    }
    bench.finish(&arguments.json)
}
