//! Finds libtorch and nvcc, builds `cpp/` and `cuda/`, and says how to link and load them.

mod build {
    pub mod architectures;
    pub mod commands;
    pub mod incremental;
    pub mod libtorch;
    pub mod linking;
    pub mod toolkit;
}

use std::env;
use std::path::PathBuf;

use anyhow::Result;

use crate::build::libtorch::{Backend, Libtorch, OLDEST};
use crate::build::toolkit::Toolkit;
use crate::build::{commands, incremental, linking};

const OPT_OUT: &str = "TCH_KERNELS_NO_CUDA";
const OLDEST_PATHS: &str = "TCH_KERNELS_OLDEST_PATHS";
const BRIDGE: &str = "src/bridge/declarations.rs";
const LIBRARY: &str = "tch_kernels";
/// The libtorch of the tch that our own tests take by default.
const IN_LOCK_FILE: (u32, u32) = (2, 11);

fn main() -> Result<()> {
    for path in [BRIDGE, "cpp", "cuda"] {
        println!("cargo::rerun-if-changed={path}");
    }
    let out_dir = PathBuf::from(env::var("OUT_DIR")?);
    // The documentation needs no C++.
    let is_for_docs = env::var_os("CARGO_FEATURE_DOC_ONLY").is_some() || is_on("DOCS_RS");
    let libtorch = if is_for_docs { None } else { Libtorch::find(&out_dir)? };
    tell_tests_the_version(libtorch.as_ref().map_or(IN_LOCK_FILE, |libtorch| libtorch.version));
    let Some(libtorch) = libtorch else { return linking::expose_libraries(&[], &out_dir) };

    let mut library_dirs = vec![libtorch.library_dir.clone()];
    match find_toolkit(&libtorch)? {
        Some(toolkit) => {
            let jobs = commands::with_kernels(&libtorch, &toolkit, &out_dir)?;
            cc::Build::new()
                .cpp(true)
                .objects(incremental::compile(jobs, &out_dir)?)
                // Keeps the reference that holds libtorch_cuda in the program, whichever ops it calls.
                .link_lib_modifier("+whole-archive")
                .try_compile(LIBRARY)?;
            println!("cargo::rustc-cfg=with_kernels");
            linking::link_cuda(&toolkit, &out_dir)?;
            library_dirs.extend(toolkit.runtime.parent().map(PathBuf::from));
        }
        None => commands::without_kernels(&libtorch, &out_dir)?.try_compile(LIBRARY)?,
    }
    linking::expose_libraries(&library_dirs, &out_dir)
}

/// `None` for a build with no kernels.
fn find_toolkit(libtorch: &Libtorch) -> Result<Option<Toolkit>> {
    let reason = match libtorch.backend()? {
        Backend::Cuda { .. } if is_on(OPT_OUT) => &format!("{OPT_OUT} was set"),
        Backend::Cuda { major } => return Toolkit::find(libtorch, major).map(Some),
        Backend::NotLinux => "the target is not Linux",
        Backend::Static => "libtorch is linked statically",
        Backend::Rocm => "libtorch is a ROCm build",
        Backend::CpuOnly => "libtorch is a CPU-only build",
    };
    println!("cargo::rustc-env=TCH_KERNELS_WHY_NO_CUDA={reason}");
    Ok(None)
}

/// For `#[cfg(libtorch_from = "2.8")]`. The library's Rust is the same on every version.
fn tell_tests_the_version(mut version: (u32, u32)) {
    println!("cargo::rustc-check-cfg=cfg(libtorch_from, values(any()))");
    println!("cargo::rustc-check-cfg=cfg(oldest_paths, with_kernels)");
    if is_on(OLDEST_PATHS) {
        println!("cargo::rustc-cfg=oldest_paths");
        version = OLDEST;
    }
    for minor in OLDEST.1..=version.1 {
        println!("cargo::rustc-cfg=libtorch_from=\"2.{minor}\"");
    }
}

/// An environment variable whose change reruns this script. Empty counts as unset.
fn setting(name: &str) -> Option<String> {
    println!("cargo::rerun-if-env-changed={name}");
    env::var(name).ok().filter(|value| !value.is_empty())
}

fn is_on(name: &str) -> bool {
    setting(name).is_some_and(|value| {
        !["0", "false", "no", "off"].contains(&value.trim().to_lowercase().as_str())
    })
}

fn targets(os: &str) -> bool {
    env::var("CARGO_CFG_TARGET_OS").is_ok_and(|target| target == os)
}
