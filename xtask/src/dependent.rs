//! The crate as users get it: from an outside crate, with no flags and no `LD_LIBRARY_PATH`.

use std::path::Path;

use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

use crate::compat::Workspace;
use crate::root;
use crate::toolchain::CURRENT;

/// The build script that docs/installing.md gives for a deployed binary.
pub const RPATH_SCRIPT: &str = r#"fn main() {
    let rpath = std::env::var("DEP_TCH_KERNELS_RPATH").unwrap();
    println!("cargo::rustc-link-arg=-Wl,-rpath,{rpath}");
}
"#;

pub fn check(workspace: &Workspace) -> Result<()> {
    let Workspace { shell, copy } = workspace;
    ensure!(
        shell.read_file("docs/installing.md")?.contains(RPATH_SCRIPT),
        "docs/installing.md no longer shows the tested build script"
    );
    CURRENT.activate(shell)?;

    commit_all(shell)?;
    cmd!(shell, "cargo package --quiet --no-verify").run()?;
    let unpacked = workspace.fresh_dir("package")?;
    for archive in shell.read_dir(workspace.target_dir().join("package"))? {
        if archive.extension().is_some_and(|extension| extension == "crate") {
            cmd!(
                shell,
                "tar --extract --touch --strip-components=1 --file {archive} --directory {unpacked}"
            )
            .run()?;
            shell.remove_path(archive)?;
        }
    }

    run_outside(workspace, "from-package", &format!("path = \"{}\"", unpacked.display()), None)?;
    let git = format!("git = \"file://{}\"", copy.display());
    run_outside(workspace, "from-git", &git, Some(RPATH_SCRIPT))
}

/// Makes the current folder a repository with one commit.
pub fn commit_all(shell: &Shell) -> Result<()> {
    cmd!(shell, "git init --quiet").run()?;
    cmd!(shell, "git add --all").run()?;
    let author = ["-c", "user.name=xtask", "-c", "user.email=xtask@localhost"];
    Ok(cmd!(shell, "git {author...} commit --quiet -m copy").run()?)
}

/// The names that a program or library asks the loader for, one to a line.
pub fn needed_libraries(shell: &Shell, file: &Path) -> Result<String> {
    let entries = cmd!(shell, "readelf --dynamic {file}").quiet().read()?;
    Ok(entries.lines().filter(|line| line.contains("(NEEDED)")).collect::<Vec<_>>().join("\n"))
}

/// Builds and runs the demo as a crate of its own, and adds its binary to the bundle.
fn run_outside(
    workspace: &Workspace,
    name: &str,
    source: &str,
    build_script: Option<&str>,
) -> Result<()> {
    let Workspace { shell, copy } = workspace;
    let _inside = shell.push_dir(workspace.fresh_dir(name)?);
    let tch = CURRENT.tch;
    let manifest = format!(
        "[package]\nname = \"{name}\"\nedition = \"2024\"\n\n\
         [dependencies]\nanyhow = \"1\"\ntch = \"={tch}\"\ntch-kernels = {{ {source} }}\n\n\
         [profile.release]\nlto = true\nstrip = true\n"
    );
    shell.write_file("Cargo.toml", manifest)?;
    shell.write_file("src/main.rs", shell.read_file(copy.join("examples/demo.rs"))?)?;
    shell.write_file("src/common.rs", shell.read_file(copy.join("examples/common/mod.rs"))?)?;
    if let Some(script) = build_script {
        shell.write_file("build.rs", script)?;
    }
    cmd!(shell, "cargo run --release").run()?;

    let binary = workspace.target_dir().join("release").join(name);
    // A linker that drops this library is the usual reason for tch seeing no GPU.
    let needed = needed_libraries(shell, &binary)?;
    ensure!(needed.contains("libtorch_cuda.so"), "{name} does not load libtorch_cuda");
    shell.copy_file(&binary, shell.create_dir(root().join("bundle/dependent"))?.join(name))?;
    if build_script.is_some() {
        cmd!(shell, "{binary}").run()?;
        check_missing_nvcc(shell)?;
        // As docs.rs builds a crate that turns on tch's feature, and knows nothing of ours.
        let doc = cmd!(shell, "cargo doc --release --no-deps --features tch/doc-only");
        doc.env("LIBTORCH", "/nonexistent").run()?;
    }
    Ok(())
}

fn check_missing_nvcc(shell: &Shell) -> Result<()> {
    let build = cmd!(shell, "cargo build --release").env("CUDA_HOME", "/nonexistent");
    let message = build.ignore_status().read_stderr()?;
    let says_what_to_do =
        message.contains("pip install") && message.contains("TCH_KERNELS_NO_CUDA");
    ensure!(says_what_to_do, "a missing nvcc must say what to install, but gave:\n{message}");
    Ok(())
}
