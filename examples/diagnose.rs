//! Prints the versions, the GPUs and the compiled architectures, and why CUDA is off if it is.

use std::process::ExitCode;

use clap::Parser;

#[derive(Parser)]
struct Arguments {
    /// Fail unless our kernels run on the first GPU.
    #[arg(long)]
    require_kernels: bool,
}

fn main() -> ExitCode {
    let (arguments, diagnosis) = (Arguments::parse(), tch_kernels::diagnose());
    println!("{diagnosis}");
    let runs_kernels = diagnosis.gpus().first().is_some_and(|gpu| gpu.runs_kernels);
    if arguments.require_kernels && !runs_kernels { ExitCode::FAILURE } else { ExitCode::SUCCESS }
}
