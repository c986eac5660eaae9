//! Finds libtorch and nvcc, builds `cpp/` and `cuda/`, and says how to link and load them.

mod architectures;
mod kernels;
mod libtorch;
mod toolkit;

use std::fmt::Write as _;
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result};

use crate::libtorch::Libtorch;
use crate::toolkit::Toolkit;

const OPT_OUT: &str = "TCH_KERNELS_NO_CUDA";

fn main() -> Result<()> {
    for path in ["src/bridge.rs", "cpp", "cuda"] {
        println!("cargo::rerun-if-changed={path}");
    }
    if env::var_os("CARGO_FEATURE_DOC_ONLY").is_some() {
        return Ok(());
    }
    let out_dir = PathBuf::from(env::var("OUT_DIR")?);
    let libtorch = Libtorch::find()?;
    let mut library_dirs = vec![libtorch.library_dir.clone()];
    let mut bridge = bridge_build(&libtorch);
    bridge.file(join_sources("cpp", &out_dir)?);

    let cuda_major = libtorch.cuda_major()?;
    if let Some(major) = cuda_major.filter(|_| !is_on(OPT_OUT)) {
        let toolkit = Toolkit::find(&libtorch, major)?;
        add_system_include(&mut bridge, &toolkit.include_dir);
        bridge.file(join_sources("cpp/gpu", &out_dir)?).try_compile("tch_kernels")?;
        kernels::build(&toolkit, bridge.try_get_compiler()?.path(), &out_dir)?;

        // PyPI's runtime has only its versioned name.
        link_to(&toolkit.runtime, &out_dir.join("libcudart.so"))?;
        library_dirs.extend(toolkit.runtime.parent().map(Path::to_owned));
        for library in ["torch_cuda", "c10_cuda", "cudart"] {
            println!("cargo::rustc-link-lib=dylib={library}");
        }
    } else {
        let reason = match cuda_major {
            Some(_) => format!("{OPT_OUT} was set"),
            None => "libtorch is a CPU-only build".to_owned(),
        };
        println!("cargo::rustc-env=TCH_KERNELS_WHY_NO_CUDA={reason}");
        bridge.file(join_sources("cpp/no_gpu", &out_dir)?).try_compile("tch_kernels")?;
    }
    expose_libraries(&library_dirs, &out_dir)
}

/// An environment variable whose change reruns this script. Empty counts as unset.
fn setting(name: &str) -> Option<String> {
    println!("cargo::rerun-if-env-changed={name}");
    env::var(name).ok().filter(|value| !value.is_empty())
}

fn is_on(name: &str) -> bool {
    setting(name).is_some_and(|value| value != "0")
}

fn denies_warnings() -> bool {
    is_on("TCH_KERNELS_DENY_WARNINGS")
}

fn bridge_build(libtorch: &Libtorch) -> cc::Build {
    let mut build = cxx_build::bridge("src/bridge.rs");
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
        .warnings_into_errors(denies_warnings())
        // GCC raises this inside libtorch's SmallVector, system header or not.
        .flag_if_supported("-Wno-maybe-uninitialized")
        // Keeps the reference that holds libtorch_cuda in the program, whichever ops it calls.
        .link_lib_modifier("+whole-archive");
    add_system_include(&mut build, &libtorch.include_dir);
    build
}

/// Warnings in a system header are not ours to fix, and are not shown.
fn add_system_include(build: &mut cc::Build, dir: &Path) {
    // Naming the compiler's own folder again breaks the order that its headers rely on.
    if dir != Path::new("/usr/include") {
        build.flag(format!("-isystem{}", dir.display()));
    }
}

fn sources(dir: &str, extension: &str) -> Result<Vec<PathBuf>> {
    let mut paths = Vec::new();
    for entry in fs::read_dir(dir).with_context(|| format!("listing {dir}"))? {
        paths.push(entry?.path());
    }
    paths.retain(|path| path.extension().is_some_and(|found| found == extension));
    paths.sort();
    Ok(paths)
}

/// Writes one file that includes a folder's sources. Most of the time for a file goes into
/// libtorch's headers, so this builds several times faster.
fn join_sources(dir: &str, out_dir: &Path) -> Result<PathBuf> {
    let mut text = String::new();
    for source in sources(dir, "cpp")? {
        writeln!(text, "#include \"{}\"", source.display())?;
    }
    let path = out_dir.join(dir.replace('/', "_")).with_extension("cpp");
    fs::write(&path, text)?;
    Ok(path)
}

fn link_to(target: &Path, link: &Path) -> Result<()> {
    if link.is_symlink() {
        fs::remove_file(link)?;
    }
    std::os::unix::fs::symlink(target, link).with_context(|| format!("making {}", link.display()))
}

/// Cargo puts link-search folders on the loader's path, but only those under `target/`. A link to
/// each library folder from there lets `cargo run` work with no `LD_LIBRARY_PATH`.
fn expose_libraries(dirs: &[PathBuf], out_dir: &Path) -> Result<()> {
    for (number, dir) in dirs.iter().enumerate() {
        let link = out_dir.join(format!("libraries-{number}"));
        link_to(dir, &link)?;
        println!("cargo::rustc-link-search=native={}", link.display());
    }
    // A dependent's build script reads this as DEP_TCH_KERNELS_RPATH.
    println!("cargo::metadata=rpath={}", env::join_paths(dirs)?.display());
    Ok(())
}
