//! Compiles `cuda/*.cu`.
//!
//! nvcc is run directly. cc would hand it `CFLAGS` that it rejects, or in its CUDA mode ask for
//! relocatable device code, debug code and a second, static runtime.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{env, thread};

use anyhow::{Context, Result, ensure};

use crate::architectures::Architectures;
use crate::toolkit::Toolkit;
use crate::{denies_warnings, setting, sources};

pub fn build(toolkit: &Toolkit, host_compiler: &Path, out_dir: &Path) -> Result<()> {
    let architectures = Architectures::parse(setting("TORCH_CUDA_ARCH_LIST").as_deref())?;
    println!("cargo::rustc-env=TCH_KERNELS_ARCHITECTURES={architectures}");
    println!("cargo::rustc-env=TCH_KERNELS_NVCC={}", toolkit.release);
    let strict = denies_warnings().then_some(["--Werror=all-warnings", "-Xcompiler=-Werror"]);

    // Every test binary holds the kernels, so their size adds up. Older toolkits lack the option.
    let smallest = (toolkit.major >= 13).then_some("--compress-mode=size");

    let object_of = |source: &PathBuf| {
        out_dir.join(source.file_name().unwrap_or_default()).with_extension("cu.o")
    };
    let compile = |source: &PathBuf| {
        let output = Command::new(&toolkit.nvcc)
            .args(["-std=c++17", "-O3", "--expt-relaxed-constexpr", "-I."])
            .args(["-Xcompiler=-fPIC,-Wall,-Wextra", "-Xfatbin=-compress-all"])
            .args(smallest)
            .args(architectures.nvcc_flags())
            .args(strict.iter().flatten())
            .arg("-ccbin")
            .arg(host_compiler)
            .arg("-c")
            .arg(source)
            .arg("-o")
            .arg(object_of(source))
            .output()
            .context("running nvcc")?;
        let messages = String::from_utf8_lossy(&output.stderr);
        ensure!(output.status.success(), "nvcc failed on {}:\n{messages}", source.display());
        messages.lines().for_each(|line| println!("cargo::warning={line}"));
        Ok(())
    };

    let (sources, next) = (sources("cuda", "cu")?, AtomicUsize::new(0));
    let work = || {
        std::iter::from_fn(|| sources.get(next.fetch_add(1, Ordering::Relaxed)))
            .try_for_each(compile)
    };
    let jobs = env::var("NUM_JOBS")?.parse::<usize>()?.min(sources.len());
    thread::scope(|scope| {
        let workers: Vec<_> = (0..jobs).map(|_| scope.spawn(work)).collect();
        workers.into_iter().try_for_each(|worker| worker.join().expect("compiling does not panic"))
    })?;
    Ok(cc::Build::new().objects(sources.iter().map(object_of)).try_compile("tch_kernels_cuda")?)
}
