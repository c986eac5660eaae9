//! Tests and lints.

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::toolchain;

pub fn test(shell: &Shell) -> Result<()> {
    let compiler = shell.var("CXX").unwrap_or_else(|_| "c++".to_owned());
    let mut compiler = compiler.split_whitespace();
    let (program, planning) =
        (compiler.next().unwrap_or("c++"), shell.create_dir("target")?.join("planning"));
    cmd!(shell, "{program} {compiler...} -std=c++17 -O1 -Wall -Wextra -Werror -I. tests/planning.cpp -o {planning}").run()?;
    cmd!(shell, "{planning}").run()?;

    let diagnosis = cmd!(shell, "cargo run --example diagnose").read()?;
    println!("{diagnosis}");
    let has_gpu =
        diagnosis.lines().any(|line| line.starts_with("GPU 0:") && !line.contains("fall back"));
    let gpu_tests = has_gpu.then_some("--include-ignored");
    cmd!(shell, "cargo test -- {gpu_tests...}").run()?;
    if has_gpu {
        test_other_allocators(shell)?;
    }

    let listed = cmd!(shell, "cargo test --quiet --tests -- --list --ignored").quiet().read()?;
    let count = listed.lines().filter(|line| line.ends_with(": test")).count();
    match has_gpu {
        true => println!("Ran the {count} GPU tests too, under three allocator settings."),
        false => println!("Left out {count} tests that need a GPU: no kernel has run here."),
    }
    Ok(())
}

fn test_other_allocators(shell: &Shell) -> Result<()> {
    for setting in ["expandable_segments:True", "backend:cudaMallocAsync"] {
        for file in shell.read_dir("tests")? {
            let name = file.file_name().and_then(|name| name.to_str()?.strip_suffix(".rs"));
            // That allocator aborts the process if a tensor is freed in a capture that has failed.
            let aborts = name == Some("graph") && setting == "backend:cudaMallocAsync";
            if let Some(name) = name.filter(|_| !aborts) {
                let tests = cmd!(shell, "cargo test --test {name} -- --ignored");
                tests.env("PYTORCH_CUDA_ALLOC_CONF", setting).run()?;
            }
        }
    }
    Ok(())
}

pub fn lint(shell: &Shell, fix: bool) -> Result<()> {
    let clang_format = toolchain::clang_format(shell)?;
    let sources =
        cmd!(shell, "git ls-files --cached --others --exclude-standard *.cpp *.h *.cu *.cuh")
            .read()?;
    let sources: Vec<_> = sources.lines().filter(|path| shell.path_exists(path)).collect();
    let (rust_mode, cpp_mode) =
        if fix { (None, &["-i"][..]) } else { (Some("--check"), &["--dry-run", "--Werror"][..]) };
    cmd!(shell, "cargo fmt --all {rust_mode...}").run()?;
    cmd!(shell, "{clang_format} {cpp_mode...} {sources...}").quiet().run()?;

    shell.set_var("TCH_KERNELS_DENY_WARNINGS", "1");
    // The build with no CUDA has C++ of its own.
    cmd!(shell, "cargo clippy -- -D warnings").env("TCH_KERNELS_NO_CUDA", "1").run()?;
    cmd!(shell, "cargo clippy --workspace --all-targets -- -D warnings").run()?;
    // As docs.rs builds it, with no libtorch.
    let doc = cmd!(shell, "cargo doc --no-deps --features doc-only");
    Ok(doc.env("RUSTDOCFLAGS", "-D warnings").env("LIBTORCH", "/nonexistent").run()?)
}
