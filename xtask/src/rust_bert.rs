//! The crate beside rust-bert, in both ways that docs/installing.md gives.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};

use crate::compat::Workspace;
use crate::dependent::{RPATH_SCRIPT, commit_all, needed_libraries};
use crate::toolchain::{self, CURRENT, OLDEST};

const RUNTIME: &str = "libcudart.so.12";
const RENAMED_RUNTIME: &str = "libcudart-9335f6a2.so.12";

/// Makes a project with a small model and the manual's lines for this `tch`. Returns its manifest.
fn enter_project(workspace: &Workspace, tch: &str) -> Result<String> {
    let Workspace { shell, copy } = workspace;
    let manual = shell.read_file(copy.join("docs/installing.md"))?;
    let mut blocks = manual.split("```").filter_map(|block| block.strip_prefix("toml\n"));
    let lines = blocks
        .find(|it| it.contains("rust-bert") && it.contains(&format!("tch = \"{tch}\"")))
        .with_context(|| format!("docs/installing.md has no lines for rust-bert on tch {tch}"))?;
    let manifest = format!(
        "[package]\nname = \"project\"\nedition = \"2024\"\n\n[profile.dev]\ndebug = false\n\n\
         {lines}\n[dependencies.anyhow]\nversion = \"1\"\n"
    );
    shell.change_dir(workspace.fresh_dir("project")?);
    shell.write_file("Cargo.toml", &manifest)?;
    shell.write_file("build.rs", RPATH_SCRIPT)?;
    shell
        .write_file("src/main.rs", shell.read_file(copy.join("programs/examples/rust_bert.rs"))?)?;
    Ok(manifest)
}

pub fn check_with_shim(workspace: &Workspace) -> Result<()> {
    CURRENT.activate(&workspace.shell)?;
    enter_project(workspace, "0.24")?;
    Ok(cmd!(workspace.shell, "cargo run").run()?)
}

/// As in a typical older project, that tch is a git fork, and libtorch is the official one.
pub fn check_with_its_own_tch(workspace: &Workspace) -> Result<()> {
    let shell = &workspace.shell;
    let wheel = OLDEST.activate(shell)?;
    shell.set_var("LIBTORCH", lay_out_as_zip(shell, &wheel, &workspace.fresh_dir("libtorch")?)?);

    let fork = workspace.fresh_dir("fork")?;
    let manifest = enter_project(workspace, "0.17")?;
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
