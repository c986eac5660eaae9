//! Whole programs in stock tch calls, with and without `install`, under `Graphed`, and with
//! `Optimizer`. docs/benchmarks.md gives the method.

mod bert;
mod fused_adamw;
mod gpt2;
mod graph_convolution;
mod graphed;
#[allow(dead_code, reason = "shared with the benchmark of single ops")]
#[path = "../../benches/speed/harness/mod.rs"]
mod harness;
mod llama;
#[path = "../../benches/speed/report.rs"]
mod report;
mod swin;
mod training;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Parser;
use tch_kernels::InstallOptions;
use tch_kernels::tch::{Kind, Tensor};

use crate::harness::{Bench, Plan, installed};
use crate::report::Row;

#[derive(Parser)]
struct Arguments {
    /// Run only the programs whose names contain one of these.
    filters: Vec<String>,
    /// Also print where each program's time goes, without `install` and with it.
    #[arg(long)]
    profile: bool,
    /// Where to write the results.
    #[arg(long, default_value = "target/programs.json")]
    json: PathBuf,
}

/// One run of a program whose weights and inputs are made. It returns the same outputs each time.
type Step = Box<dyn Fn() -> Result<Vec<Tensor>>>;

/// A function of inputs, whose weights are made.
type Model = Box<dyn Fn(&[Tensor]) -> Result<Vec<Tensor>>>;

struct Program {
    name: &'static str,
    make: fn() -> Result<Step>,
    /// It sums floats by atomics, in an order that differs from run to run.
    has_atomic_sums: bool,
}

const fn program(name: &'static str, make: fn() -> Result<Step>) -> Program {
    Program { name, make, has_atomic_sums: false }
}

/// At batches that fill the GPU.
const LARGE: &[Program] = &[
    program("BERT-base, f16, 32 x 512 tokens", || bert::encode(64, 32, 512)),
    program("GPT-2 beam search, f16, 16 x 4 beams, from 704 to 768 tokens", || {
        gpt2::beam_search(16, 704, 768)
    }),
    program("Llama prefill, 1B weights, bf16, 8 x 1024 tokens", || llama::prefill(8, 1024)),
    program("Swin-T, bf16, 256 images", || swin::classify(256)),
    Program {
        has_atomic_sums: true,
        ..program("graph convolution, f32, a training step on 2.5M edges", || {
            graph_convolution::train(170_000, 2_500_000)
        })
    },
];

/// The batch is too small to fill the GPU, so the CPU sets the pace.
const LAUNCH_BOUND: &[Program] =
    &[program("BERT-base, f16, 1 x 64 tokens", || bert::encode(64, 1, 64))];

/// Sizes that the kernels were not tuned on.
const OTHER_SHAPES: &[Program] = &[
    program("BERT with heads of 80, 24 x 383 tokens", || bert::encode(80, 24, 383)),
    program("BERT with heads of 26, 7 x 197 tokens", || bert::encode(26, 7, 197)),
    program("GPT-2 beam search, 3 x 4 beams, from 101 to 117 tokens", || {
        gpt2::beam_search(3, 101, 117)
    }),
    program("Llama prefill, 3 x 777 tokens", || llama::prefill(3, 777)),
    program("Swin-T, 21 images", || swin::classify(21)),
    Program {
        has_atomic_sums: true,
        ..program("graph convolution, a training step on 90,001 edges", || {
            graph_convolution::train(19_717, 90_001)
        })
    },
];

/// Each with the least ratio that the project accepts of its programs.
const GROUPS: [(&str, f64, &[Program]); 3] = [
    (report::PROGRAMS, 1.05, LARGE),
    ("launch-bound program", 0.98, LAUNCH_BOUND),
    ("programs in other shapes", 0.98, OTHER_SHAPES),
];

impl Program {
    /// Runs the step in verify mode and under a plain `install`, against the step on aten alone.
    fn check(&self, step: &Step) -> Result<()> {
        let expected = step()?;
        tch_kernels::install_with(InstallOptions::new().verify(true))?;
        let verified = step();
        tch_kernels::uninstall();
        verified?;
        for (ours, aten) in installed(step)?.iter().zip(&expected) {
            ensure!(bool::try_from(aten.isfinite().all())?, "an output is not finite");
            let bytes = |t: &Tensor| t.reshape([-1]).view_dtype(Kind::Uint8);
            let is_same = match self.has_atomic_sums {
                true => f64::try_from((ours - aten).norm() / aten.norm())? < 1e-3,
                false => bytes(ours).equal(&bytes(aten)),
            };
            ensure!(is_same, "an output differs from aten's");
        }
        Ok(())
    }

    fn measure(&self, case: Plan) -> Result<(Row, Step)> {
        let step = (self.make)()?;
        self.check(&step)?;
        let case = case.budget(Duration::from_secs(1));
        let row = case.ours(&step).installed().baseline("aten", &step).run()?;
        Ok((row, step))
    }
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    let mut bench = Bench::new(arguments.filters)?;
    let mut steps = Vec::new();
    for (group, target, programs) in GROUPS {
        for program in programs {
            bench.case(group, program.name, |case| {
                let (row, step) = program.measure(case.target(target))?;
                steps.push((program.name, step));
                Ok(row)
            });
        }
    }
    graphed::run(&mut bench);
    training::run(&mut bench);
    // The profiler leaves launches slower, so it comes after all the timing.
    for (name, step) in steps.iter().filter(|_| arguments.profile) {
        println!("{name}, on aten alone\n{}\n", tch_kernels::profile(step)?.1);
        println!("{name}, installed\n{}\n", installed(|| tch_kernels::profile(step))?.1);
    }
    println!("{}\n", tch_kernels::op_stats());
    bench.finish(&arguments.json)
}
