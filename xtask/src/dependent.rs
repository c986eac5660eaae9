//! The crate as users get it: from an outside crate, with no flags and no `LD_LIBRARY_PATH`.

use std::path::Path;

use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

use crate::compat::copy_checkout;
use crate::root;
use crate::toolchain::RELEASES;

/// The build script that docs/installing.md gives for a deployed binary.
const RPATH_SCRIPT: &str = r#"fn main() {
    let rpath = std::env::var("DEP_TCH_KERNELS_RPATH").unwrap();
    println!("cargo::rustc-link-arg=-Wl,-rpath,{rpath}");
}
"#;

pub fn check(checkout: &Shell) -> Result<()> {
    let guide = checkout.read_file("docs/installing.md")?;
    ensure!(
        guide.contains(RPATH_SCRIPT),
        "docs/installing.md no longer shows the tested build script"
    );

    let copy = copy_checkout(checkout, "dependent")?;
    let shell = Shell::new()?;
    shell.change_dir(&copy);
    shell.set_var("CARGO_TARGET_DIR", copy.with_file_name("target"));
    shell.set_var("LIBTORCH", RELEASES[0].install(checkout)?);
    shell.set_var("CUDA_HOME", "");
    // Cargo set this for xtask, and a user has none.
    shell.set_var("LD_LIBRARY_PATH", "");

    cmd!(shell, "git init --quiet").run()?;
    cmd!(shell, "git add --all").run()?;
    cmd!(shell, "git -c user.name=xtask -c user.email=xtask@localhost commit --quiet -m copy")
        .run()?;
    cmd!(shell, "cargo package --quiet --no-verify").run()?;
    let unpacked = copy.with_file_name("package");
    shell.remove_path(&unpacked)?;
    shell.create_dir(&unpacked)?;
    for archive in shell.read_dir(copy.with_file_name("target").join("package"))? {
        if archive.extension().is_some_and(|extension| extension == "crate") {
            cmd!(
                shell,
                "tar --extract --touch --strip-components=1 --file {archive} --directory {unpacked}"
            )
            .run()?;
            shell.remove_path(archive)?;
        }
    }

    run_outside(
        &shell,
        &copy,
        "from-package",
        &format!("path = \"{}\"", unpacked.display()),
        None,
    )?;
    run_outside(
        &shell,
        &copy,
        "from-git",
        &format!("git = \"file://{}\"", copy.display()),
        Some(RPATH_SCRIPT),
    )
}

/// Builds and runs the demo as a crate of its own, and adds its binary to the bundle.
fn run_outside(
    shell: &Shell,
    copy: &Path,
    name: &str,
    source: &str,
    build_script: Option<&str>,
) -> Result<()> {
    let dir = copy.with_file_name(name);
    shell.remove_path(&dir)?;
    let _inside = shell.push_dir(shell.create_dir(dir)?);
    let tch = RELEASES[0].tch;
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

    let binary = copy.with_file_name("target").join("release").join(name);
    // A linker that drops this library is the usual reason for tch seeing no GPU.
    let needed = cmd!(shell, "readelf --dynamic {binary}").read()?;
    ensure!(needed.contains("libtorch_cuda.so"), "{name} does not load libtorch_cuda");
    if build_script.is_some() {
        cmd!(shell, "{binary}").run()?;
        check_missing_nvcc(shell)?;
    }
    Ok(shell.copy_file(binary, shell.create_dir(root().join("bundle/dependent"))?.join(name))?)
}

fn check_missing_nvcc(shell: &Shell) -> Result<()> {
    let build = cmd!(shell, "cargo build --release").env("CUDA_HOME", "/nonexistent");
    let message = build.ignore_status().read_stderr()?;
    let says_what_to_do =
        message.contains("pip install") && message.contains("TCH_KERNELS_NO_CUDA");
    ensure!(says_what_to_do, "a missing nvcc must say what to install, but gave:\n{message}");
    Ok(())
}
