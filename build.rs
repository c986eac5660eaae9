//! Finds libtorch and nvcc, builds `cpp/` and `cuda/`, and says how to link and load them.

mod build {
    pub mod architectures;
    pub mod commands;
    pub mod incremental;
    pub mod libtorch;
    pub mod toolkit;
}

use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result};

use crate::build::libtorch::Libtorch;
use crate::build::toolkit::Toolkit;
use crate::build::{commands, incremental};

const OPT_OUT: &str = "TCH_KERNELS_NO_CUDA";
const BRIDGE: &str = "src/bridge/declarations.rs";

fn main() -> Result<()> {
    for path in [BRIDGE, "cpp", "cuda"] {
        println!("cargo::rerun-if-changed={path}");
    }
    if env::var_os("CARGO_FEATURE_DOC_ONLY").is_some() {
        return Ok(());
    }
    let out_dir = PathBuf::from(env::var("OUT_DIR")?);
    let libtorch = Libtorch::find()?;
    let toolkit = find_toolkit(&libtorch)?;

    let jobs = commands::all(&libtorch, toolkit.as_ref(), &out_dir)?;
    cc::Build::new()
        .cpp(true)
        .objects(incremental::compile(jobs, &out_dir)?)
        // Keeps the reference that holds libtorch_cuda in the program, whichever ops it calls.
        .link_lib_modifier("+whole-archive")
        .try_compile("tch_kernels")?;

    let mut library_dirs = vec![libtorch.library_dir];
    if let Some(toolkit) = toolkit {
        // PyPI's runtime has only its versioned name.
        link_to(&toolkit.runtime, &out_dir.join("libcudart.so"))?;
        library_dirs.extend(toolkit.runtime.parent().map(Path::to_owned));
        for library in ["torch_cuda", "c10_cuda", "cudart"] {
            println!("cargo::rustc-link-lib=dylib={library}");
        }
    }
    expose_libraries(&library_dirs, &out_dir)
}

/// `None` for a build with no kernels.
fn find_toolkit(libtorch: &Libtorch) -> Result<Option<Toolkit>> {
    let reason = match libtorch.cuda_major()? {
        Some(major) if !is_on(OPT_OUT) => return Toolkit::find(libtorch, major).map(Some),
        Some(_) => format!("{OPT_OUT} was set"),
        None => "libtorch is a CPU-only build".to_owned(),
    };
    println!("cargo::rustc-env=TCH_KERNELS_WHY_NO_CUDA={reason}");
    Ok(None)
}

/// An environment variable whose change reruns this script. Empty counts as unset.
fn setting(name: &str) -> Option<String> {
    println!("cargo::rerun-if-env-changed={name}");
    env::var(name).ok().filter(|value| !value.is_empty())
}

fn is_on(name: &str) -> bool {
    setting(name).is_some_and(|value| value != "0")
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
