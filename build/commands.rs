//! The compiler commands for `cpp/` and `cuda/`.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use walkdir::WalkDir;

use super::architectures::Architectures;
use super::incremental::Job;
use super::libtorch::Libtorch;
use super::toolkit::Toolkit;
use crate::{BRIDGE, is_on, setting};

/// A job for each C++ folder and, if there is a toolkit, for each `.cu` file.
pub fn all(libtorch: &Libtorch, toolkit: Option<&Toolkit>, out_dir: &Path) -> Result<Vec<Job>> {
    let denies_warnings = is_on("TCH_KERNELS_DENY_WARNINGS");
    let mut cpp = cpp_settings(libtorch, toolkit);
    let compiler = cpp.warnings_into_errors(denies_warnings).try_get_compiler()?;

    let mut folders = BTreeMap::<PathBuf, Vec<PathBuf>>::new();
    // cxx's file comes first, because it specialises templates that ours use.
    folders.insert("cpp/bridge".into(), cpp.get_files().map(Path::to_owned).collect());
    for source in sources("cpp", "cpp")? {
        folders.entry(source.with_file_name("")).or_default().push(source);
    }
    let unused_runtime = if toolkit.is_some() { "cpp/runtime/none" } else { "cpp/runtime/cuda" };
    folders.retain(|folder, _| !folder.starts_with(unused_runtime));

    let mut jobs = Vec::new();
    if let Some(toolkit) = toolkit {
        let architectures = Architectures::parse(setting("TORCH_CUDA_ARCH_LIST").as_deref())?;
        println!("cargo::rustc-env=TCH_KERNELS_ARCHITECTURES={architectures}");
        println!("cargo::rustc-env=TCH_KERNELS_NVCC={}", toolkit.release);
        for source in sources("cuda", "cu")? {
            let command = nvcc(toolkit, &architectures, compiler.path(), denies_warnings);
            jobs.push(Job { command, source });
        }
    }
    for (folder, sources) in &folders {
        jobs.push(Job { command: compiler.to_command(), source: join(folder, sources, out_dir)? });
    }
    Ok(jobs)
}

/// Also generates the C++ half of the bridge, which is the result's one file.
fn cpp_settings(libtorch: &Libtorch, toolkit: Option<&Toolkit>) -> cc::Build {
    let mut build = cxx_build::bridge(BRIDGE);
    build
        .std(libtorch.cpp_standard)
        .include(".")
        .define("_GLIBCXX_USE_CXX11_ABI", libtorch.cxx11_abi.as_str())
        // As libtorch is built. The debug checks in its headers rely on state that it does not keep.
        .define("NDEBUG", None)
        .define("GLOG_USE_GLOG_EXPORT", None)
        .define("TORCH_ASSERT_ONLY_METHOD_OPERATORS", None)
        // Unoptimised, the planning of a small op costs more than its kernel.
        .opt_level(2)
        .debug(false)
        // GCC raises this inside libtorch's SmallVector, system header or not.
        .flag_if_supported("-Wno-maybe-uninitialized");
    add_system_include(&mut build, &libtorch.include_dir);
    match toolkit {
        Some(toolkit) => add_system_include(&mut build, &toolkit.include_dir),
        // The stand-ins for the kernel launchers use none of their parameters.
        None => _ = build.define("TCHK_NO_CUDA", None).flag("-Wno-unused-parameter"),
    }
    build
}

/// Warnings in a system header are not ours to fix, and are not shown.
fn add_system_include(build: &mut cc::Build, dir: &Path) {
    // Naming the compiler's own folder again breaks the order that its headers rely on.
    if dir != Path::new("/usr/include") {
        build.flag(format!("-isystem{}", dir.display()));
    }
}

/// nvcc is run directly. cc would hand it `CFLAGS` that it rejects, or in its CUDA mode ask for
/// relocatable device code, debug code and a second, static runtime.
fn nvcc(
    toolkit: &Toolkit,
    architectures: &Architectures,
    host_compiler: &Path,
    denies_warnings: bool,
) -> Command {
    let strict = denies_warnings.then_some(["--Werror=all-warnings", "-Xcompiler=-Werror"]);
    let mut command = Command::new(&toolkit.nvcc);
    command
        .args(["-std=c++17", "-O3", "--expt-relaxed-constexpr", "-I."])
        .args(["-Xcompiler=-fPIC,-Wall,-Wextra", "-Xfatbin=-compress-all"])
        // Every program holds the kernels, so they are kept small. Older toolkits lack the option.
        .args((toolkit.major >= 13).then_some("--compress-mode=size"))
        .args(architectures.nvcc_flags())
        .args(strict.iter().flatten())
        .arg("-ccbin")
        .arg(host_compiler);
    command
}

fn sources(dir: &str, extension: &str) -> Result<Vec<PathBuf>> {
    let entries = WalkDir::new(dir).sort_by_file_name().into_iter();
    let mut paths = entries.map(|entry| Ok(entry?.into_path())).collect::<Result<Vec<_>>>()?;
    paths.retain(|path| path.extension().is_some_and(|found| found == extension));
    Ok(paths)
}

/// Writes one file that includes a folder's sources. Most of the time for a file goes into
/// libtorch's headers, so this builds several times faster.
fn join(folder: &Path, sources: &[PathBuf], out_dir: &Path) -> Result<PathBuf> {
    let includes = sources.iter().map(|source| format!("#include \"{}\"\n", source.display()));
    let text: String = includes.collect();
    let name: Vec<_> = folder.iter().map(|part| part.to_string_lossy()).collect();
    let path = out_dir.join(name.join("_")).with_extension("cpp");
    // Writing the same text again would count as a change.
    if fs::read_to_string(&path).ok().as_ref() != Some(&text) {
        fs::write(&path, text)?;
    }
    Ok(path)
}
