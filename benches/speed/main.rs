//! Our ops against stock aten, in one process on one GPU. docs/benchmarks.md gives the method.

mod cliffs;
mod compaction;
mod harness;
#[path = "../../tests/programs/mod.rs"]
mod programs;
mod recipes;
mod report;
mod scaling;
mod search;
mod select;
mod sweep;
#[allow(dead_code, reason = "only the tests read some fields")]
#[path = "../../tests/ops/table/mod.rs"]
mod table;
mod transfer;

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Parser;
use tch_kernels::tch::{self, Cuda, Kind};

use crate::harness::{Bench, GPU, assert_equal};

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

fn stock_programs(bench: &mut Bench) {
    let programs: [(&str, &dyn Fn() -> programs::Program); 3] = [
        ("causal attention, forward and backward, bf16 [32,2048,64]", &|| {
            programs::attention(32, 2048, (Kind::BFloat16, GPU))
        }),
        ("beam-search step, 256 beams, 50,000 tokens", &|| {
            programs::beam_search_step(256, 50_000, GPU)
        }),
        ("TorchScript gate, f32 [65536,1024]", &|| programs::torchscript(65_536, GPU)),
    ];
    for (name, make) in programs {
        bench.case("programs", name, |case| {
            let program = make();
            let installed = || harness::installed(&program);
            installed()
                .iter()
                .zip(program())
                .try_for_each(|(ours, aten)| assert_equal(ours, &aten))?;
            case.ours(|| Ok(installed())).baseline("aten", || Ok(program())).run()
        });
    }
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    let machine = tch_kernels::diagnose().to_string();
    ensure!(Cuda::is_available(), "the benchmark needs a GPU\n{machine}");
    println!("{machine}");
    tch::manual_seed(1);

    let mut bench = Bench::new(arguments.filters)?;
    transfer::run(&mut bench);
    select::run(&mut bench);
    compaction::run(&mut bench);
    stock_programs(&mut bench);
    cliffs::run(&mut bench);
    sweep::run(&mut bench);
    search::run(&mut bench, arguments.seed, arguments.draws);
    if arguments.scaling {
        scaling::run(&mut bench);
    }

    let failures = std::mem::take(&mut bench.failures);
    let report = bench.into_report(machine);
    report.print();
    report.save(&arguments.json)?;
    ensure!(failures.is_empty(), "{}", failures.join("\n"));
    ensure!(!report.rows.is_empty(), "no case matches the filters");
    Ok(())
}
