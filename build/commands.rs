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
use crate::{BRIDGE, OLDEST_PATHS, is_on, setting};

/// A job for each `.cu` file and each C++ folder.
pub fn with_kernels(libtorch: &Libtorch, toolkit: &Toolkit, out_dir: &Path) -> Result<Vec<Job>> {
    let (mut cpp, units) = cpp_build(libtorch, "cpp/runtime/none", out_dir)?;
    add_system_include(&mut cpp, &toolkit.include_dir)?;
    let compiler = cpp.try_get_compiler()?;

    let list = setting("TORCH_CUDA_ARCH_LIST");
    let architectures = Architectures::choose(list.as_deref(), &toolkit.known_architectures()?)?;
    for left_out in &architectures.left_out {
        println!(
            "cargo::warning=TORCH_CUDA_ARCH_LIST has {left_out}, which is left out: nvcc {} cannot \
             build the kernels for it",
            toolkit.release
        );
    }
    println!("cargo::rustc-env=TCH_KERNELS_ARCHITECTURES={architectures}");
    println!("cargo::rustc-env=TCH_KERNELS_NVCC={}", toolkit.release);

    let mut jobs = Vec::new();
    for source in sources("cuda", "cu")? {
        jobs.push(Job { command: nvcc(toolkit, &architectures, compiler.path()), source });
    }
    jobs.extend(units.into_iter().map(|source| Job { command: compiler.to_command(), source }));
    Ok(jobs)
}

/// This build is left to cc, which knows every system's compiler.
pub fn without_kernels(libtorch: &Libtorch, out_dir: &Path) -> Result<cc::Build> {
    let (mut cpp, units) = cpp_build(libtorch, "cpp/runtime/cuda", out_dir)?;
    // The stand-ins for the kernel launchers use none of their parameters.
    cpp.define("TCHK_NO_CUDA", None).flag_if_supported("-Wno-unused-parameter").files(units);
    Ok(cpp)
}

/// The settings for the C++, and the files to compile: one for each folder but `unused`.
fn cpp_build(
    libtorch: &Libtorch,
    unused: &str,
    out_dir: &Path,
) -> Result<(cc::Build, Vec<PathBuf>)> {
    // This generates the C++ half of the bridge, and puts its headers in the folder below.
    let generated = cxx_build::bridge(BRIDGE);
    let mut build = cc::Build::new();
    build
        .cpp(true)
        .std(libtorch.cpp_standard)
        .includes([Path::new("."), &out_dir.join("cxxbridge/include")])
        .define("_GLIBCXX_USE_CXX11_ABI", if libtorch.has_cxx11_abi() { "1" } else { "0" })
        // As libtorch is built. The debug checks in its headers rely on state that it does not keep.
        .define("NDEBUG", None)
        .define("GLOG_USE_GLOG_EXPORT", None)
        .define("TORCH_ASSERT_ONLY_METHOD_OPERATORS", None)
        // Unoptimised, the planning of a small op costs more than its kernel.
        .opt_level(2)
        .debug(false)
        .flags(oldest_paths_flag())
        .warnings_into_errors(denies_warnings());
    if build.try_get_compiler()?.is_like_msvc() {
        build.define("NOMINMAX", None).flags([
            "/EHsc",
            "/bigobj",
            "/Zc:preprocessor",
            "/external:W0",
        ]);
    } else {
        // GCC raises this inside libtorch's SmallVector, system header or not.
        build.flag_if_supported("-Wno-maybe-uninitialized");
    }
    add_system_include(&mut build, &libtorch.include_dir)?;

    let mut folders = BTreeMap::<PathBuf, Vec<PathBuf>>::new();
    // cxx's file comes first, because it specialises templates that ours use.
    folders.insert("cpp/bridge".into(), generated.get_files().map(Path::to_owned).collect());
    for source in sources("cpp", "cpp")?.into_iter().filter(|path| !path.starts_with(unused)) {
        folders.entry(source.with_file_name("")).or_default().push(source);
    }
    let units = folders.iter().map(|(folder, sources)| join(folder, sources, out_dir));
    Ok((build, units.collect::<Result<_>>()?))
}

fn oldest_paths_flag() -> Option<&'static str> {
    is_on(OLDEST_PATHS).then_some("-DTCHK_OLDEST_PATHS")
}

fn denies_warnings() -> bool {
    is_on("TCH_KERNELS_DENY_WARNINGS")
}

/// Warnings in a system header are not ours to fix, and are not shown.
fn add_system_include(build: &mut cc::Build, dir: &Path) -> Result<()> {
    let flag = if build.try_get_compiler()?.is_like_msvc() { "/external:I" } else { "-isystem" };
    // Naming the compiler's own folder again breaks the order that its headers rely on.
    if dir != Path::new("/usr/include") {
        build.flag(format!("{flag}{}", dir.display()));
    }
    Ok(())
}

/// nvcc is run directly. cc would hand it `CFLAGS` that it rejects, or in its CUDA mode ask for
/// relocatable device code, debug code and a second, static runtime.
fn nvcc(toolkit: &Toolkit, architectures: &Architectures, host_compiler: &Path) -> Command {
    let strict = denies_warnings().then_some(["--Werror=all-warnings", "-Xcompiler=-Werror"]);
    let mut command = Command::new(&toolkit.nvcc);
    command
        .args(["-std=c++17", "-O3", "--expt-relaxed-constexpr", "-I."])
        // As for the C++. The kernels' own asserts stay in, and so the tests show that they do.
        .arg("-DNDEBUG")
        .args(["-Xcompiler=-fPIC,-Wall,-Wextra", "-Xfatbin=-compress-all"])
        // Every program holds the kernels, so they are kept small. Older toolkits lack the option.
        .args((toolkit.major >= 13).then_some("--compress-mode=size"))
        .args(architectures.nvcc_flags())
        .args(oldest_paths_flag())
        .args(strict.iter().flatten())
        .arg("-ccbin")
        .arg(host_compiler);
    // Flags that are meant for other code, such as --use_fast_math, would change the kernels' bits.
    let [before, after] = ["NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS"].map(setting);
    if before.is_some() || after.is_some() {
        let exact = " --ftz=false --prec-div=true --prec-sqrt=true";
        command.env("NVCC_APPEND_FLAGS", after.unwrap_or_default() + exact);
    }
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
