//! `cargo xtask`: everything that has to happen around cargo.

mod benchmark_page;
mod bundle;
mod charts;
mod check;
mod compat;
mod dependent;
mod doc_examples;
mod layers;
#[allow(dead_code, reason = "only the benchmark writes reports")]
#[path = "../../benches/speed/report.rs"]
mod report;
mod rust_bert;
mod toolchain;

use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::Parser;
use xshell::{Shell, cmd};

/// A command that builds first installs libtorch and nvcc into ~/.cache/tch-kernels, unless LIBTORCH
/// or LIBTORCH_USE_PYTORCH is set.
#[derive(Parser)]
#[command(name = "cargo xtask")]
enum Command {
    /// Run a small model and a masked update of a host tensor, with and without our kernels.
    Demo,
    /// Run the tests, the GPU ones too if there is a GPU.
    Test,
    /// Check formatting, clippy, the docs, the layers, the Python, and the C++ and CUDA with warnings as
    /// errors.
    Lint {
        /// Reformat the sources first.
        #[arg(long)]
        fix: bool,
    },
    /// Time whole programs with and without `install`. This needs a GPU.
    Programs {
        /// Passed on; see `cargo xtask programs -- --help`.
        #[arg(allow_hyphen_values = true)]
        arguments: Vec<String>,
    },
    /// Build the tests, benchmarks and examples into bundle/, for a GPU host with no Rust.
    Bundle,
    /// Build and test against a range of tch and libtorch versions, and from an outside crate.
    Compat {
        /// Run only the checks whose names contain this.
        only: Option<String>,
        /// Keep each toolchain and build for the next run. They take about 10 GB a version.
        #[arg(long)]
        keep: bool,
    },
    /// Rewrite the results and charts in docs/benchmarks.md.
    BenchmarkPage {
        /// What the benchmark wrote.
        #[arg(default_value = "target/benchmark.json")]
        json: PathBuf,
        /// What the whole programs wrote, on the same GPU. Without it the page leaves them out.
        #[arg(long)]
        programs: Option<PathBuf>,
        /// What benches/compiled.py wrote, on the same GPU. It needs `--programs`.
        #[arg(long, requires = "programs")]
        compiled: Option<PathBuf>,
    },
}

/// Points cargo at the whole programs. They are a workspace of their own, which shares the
/// dependencies that this one has built.
const PROGRAMS: [&str; 2] = ["--manifest-path=programs/Cargo.toml", "--target-dir=target"];

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask is inside the checkout")
}

fn main() -> Result<()> {
    let command = Command::parse();
    let shell = Shell::new()?;
    shell.change_dir(root());
    if !matches!(command, Command::BenchmarkPage { .. }) {
        toolchain::prepare_checkout(&shell)?;
    }
    match command {
        Command::Demo => Ok(cmd!(shell, "cargo run --release --example demo").run()?),
        Command::Test => check::test(&shell),
        Command::Lint { fix } => check::lint(&shell, fix),
        Command::Programs { arguments } => {
            Ok(cmd!(shell, "cargo run --release {PROGRAMS...} -- {arguments...}").run()?)
        }
        Command::Bundle => bundle::build(&shell),
        Command::Compat { only, keep } => compat::run(&shell, &only.unwrap_or_default(), keep),
        Command::BenchmarkPage { json, programs, compiled } => {
            benchmark_page::write(&shell, &json, programs.as_deref(), compiled.as_deref())
        }
    }
}
