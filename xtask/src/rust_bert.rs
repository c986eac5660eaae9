//! The crate in a typical older project: rust-bert, a git fork of its tch, and the official libtorch.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

use crate::compat::Workspace;
use crate::dependent::{RPATH_SCRIPT, commit_all, needed_libraries};
use crate::toolchain::{self, OLDEST};

const RUNTIME: &str = "libcudart.so.12";
const RENAMED_RUNTIME: &str = "libcudart-9335f6a2.so.12";

pub fn check(workspace: &Workspace) -> Result<()> {
    let Workspace { shell, copy } = workspace;
    let wheel = OLDEST.activate(shell)?;
    shell.set_var("LIBTORCH", lay_out_as_zip(shell, &wheel, &workspace.fresh_dir("libtorch")?)?);

    let fork = workspace.fresh_dir("fork")?;
    let _inside = shell.push_dir(workspace.fresh_dir("project")?);
    let manifest = format!(
        "[package]\nname = \"project\"\nedition = \"2024\"\n\n[dependencies]\nanyhow = \"1\"\n\
         rust-bert = {{ version = \"0.23\", default-features = false }}\n\
         tch = \"0.17\"\ntch-kernels = {{ path = \"{}\" }}\n\n[profile.dev]\ndebug = false\n",
        copy.display()
    );
    shell.write_file("Cargo.toml", &manifest)?;
    shell.write_file("build.rs", RPATH_SCRIPT)?;
    shell
        .write_file("src/main.rs", shell.read_file(copy.join("programs/examples/rust_bert.rs"))?)?;

    make_fork(shell, &fork)?;
    let source = format!("{{ git = \"file://{}\" }}", fork.display());
    let patch = format!("\n[patch.crates-io]\ntch = {source}\ntorch-sys = {source}\n");
    shell.write_file("Cargo.toml", manifest + &patch)?;
    cmd!(shell, "cargo run").run()?;
    let tch = cmd!(shell, "cargo pkgid tch").read()?;
    ensure!(tch.starts_with("git+"), "the patch was not used: tch is {tch}");

    let binary = workspace.target_dir().join("debug/project");
    let needed = needed_libraries(shell, &binary)?;
    ensure!(!needed.contains(RUNTIME), "the program asks for {RUNTIME}, which the zip lacks");
    Ok(cmd!(shell, "{binary}").run()?)
}

/// Makes `fork` a repository that holds this project's tch, with torch-sys inside as in tch's own.
fn make_fork(shell: &Shell, fork: &Path) -> Result<()> {
    cmd!(shell, "cargo vendor --quiet").ignore_stdout().run()?;
    cmd!(shell, "cp --recursive vendor/tch/. vendor/torch-sys {fork}").run()?;
    let _inside = shell.push_dir(fork);
    let section = "[dependencies.torch-sys]\n";
    let with_path = format!("{section}path = \"torch-sys\"\n");
    shell.write_file("Cargo.toml", shell.read_file("Cargo.toml")?.replace(section, &with_path))?;
    commit_all(shell)
}

/// The zip has NVIDIA's libraries beside libtorch's, and the runtime's file under another name.
fn lay_out_as_zip(shell: &Shell, wheel: &Path, zip: &Path) -> Result<PathBuf> {
    let patchelf = toolchain::patchelf(shell)?;
    std::os::unix::fs::symlink(wheel.join("include"), zip.join("include"))?;
    let library_dir = shell.create_dir(zip.join("lib"))?;
    let packages = shell.read_dir(wheel.with_file_name("nvidia"))?;
    let dirs = packages.iter().map(PathBuf::as_path).chain([wheel]).map(|dir| dir.join("lib"));
    for dir in dirs.filter(|dir| dir.is_dir()) {
        for library in shell.read_dir(dir)? {
            let name = library.file_name().unwrap_or_default().to_string_lossy();
            let target = library_dir.join(name.replace(RUNTIME, RENAMED_RUNTIME));
            if !name.contains(".so") {
                continue;
            }
            if needed_libraries(shell, &library)?.contains(RUNTIME) {
                let rename = ["--replace-needed", RUNTIME, RENAMED_RUNTIME];
                cmd!(shell, "{patchelf} {rename...} --output {target} {library}").run()?;
            } else {
                fs::hard_link(&library, target)?;
            }
        }
    }
    Ok(zip.to_owned())
}
