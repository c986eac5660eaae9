//! How a program links and loads libtorch and the CUDA runtime.

use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use object::Object;

use super::toolkit::Toolkit;

pub fn link_cuda(toolkit: &Toolkit, out_dir: &Path) -> Result<()> {
    // The linker looks for this name, and PyPI's runtime has only its versioned one.
    let unversioned = out_dir.join("libcudart.so");
    let soname = format!("libcudart.so.{}", toolkit.major);
    if toolkit.runtime.ends_with(&soname) {
        link_to(&toolkit.runtime, &unversioned)?;
    } else {
        write_stub(&toolkit.runtime, &soname, &unversioned)?;
    }
    for library in ["torch_cuda", "c10_cuda", "cudart"] {
        println!("cargo::rustc-link-lib=dylib={library}");
    }
    Ok(())
}

/// The official libtorch zip renames the runtime's file to `libcudart-<hash>.so.12`, but leaves its
/// SONAME, which is the name that a program linked to it asks the loader for. So programs are
/// linked to a stub with the same symbols, whose SONAME is the file's real name.
fn write_stub(runtime: &Path, symbol_version: &str, stub: &Path) -> Result<()> {
    let bytes = fs::read(runtime)?;
    let exports = object::File::parse(&*bytes)?.exports()?;
    let definitions: String = exports
        .iter()
        .map(|export| String::from_utf8_lossy(export.name()))
        .filter(|name| name.trim_start_matches('_').starts_with("cuda"))
        .map(|name| format!("void {name}(void) {{}}\n"))
        .collect();
    let (source, versions) = (stub.with_extension("c"), stub.with_extension("map"));
    fs::write(&source, definitions)?;
    fs::write(&versions, format!("{symbol_version} {{ global: *; }};"))?;
    remove_link(stub)?;

    let mut compiler = cc::Build::new().try_get_compiler()?.to_command();
    compiler.arg("-shared").arg(source).arg("-o").arg(stub);
    compiler.arg(format!("-Wl,-soname,{}", runtime.file_name().unwrap_or_default().display()));
    compiler.args(["-Xlinker", "--version-script", "-Xlinker"]).arg(versions);
    ensure!(compiler.status()?.success(), "could not build a stub of {}", runtime.display());
    Ok(())
}

/// Cargo puts link-search folders on the loader's path, but only those under `target/`. A link to
/// each library folder from there lets `cargo run` work with no `LD_LIBRARY_PATH`.
pub fn expose_libraries(dirs: &[PathBuf], out_dir: &Path) -> Result<()> {
    // On Windows a link needs a privilege, and tch already asks for libtorch on PATH.
    if cfg!(unix) {
        for (number, dir) in dirs.iter().enumerate() {
            let link = out_dir.join(format!("libraries-{number}"));
            link_to(dir, &link)?;
            println!("cargo::rustc-link-search=native={}", link.display());
        }
    }
    // A dependent's build script reads this as DEP_TCH_KERNELS_RPATH.
    println!("cargo::metadata=rpath={}", env::join_paths(dirs)?.display());
    Ok(())
}

fn link_to(target: &Path, link: &Path) -> Result<()> {
    remove_link(link)?;
    #[allow(deprecated, reason = "its successors are each for one system")]
    fs::soft_link(target, link).with_context(|| format!("making {}", link.display()))
}

/// An earlier build may have left a link or a stub. Writing through a link would change its target.
fn remove_link(link: &Path) -> Result<()> {
    if link.symlink_metadata().is_ok() {
        fs::remove_file(link)?;
    }
    Ok(())
}
