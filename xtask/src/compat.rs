//! One release against a range of tch and libtorch versions, from the oldest to the newest.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

use crate::toolchain::{CURRENT, OLDEST, RELEASES, Release, WITH_CPU_BUILD, cache_dir};
use crate::{check, dependent, rust_bert};

struct Check {
    name: String,
    /// The release whose toolchain it installs.
    release: &'static Release,
    run: fn(&Workspace, &Release) -> Result<()>,
}

/// Those that share a toolchain are neighbours.
fn checks() -> Vec<Check> {
    let mut checks = Vec::new();
    for release in &RELEASES {
        let mut add = |name: &str, run| checks.push(Check { name: name.to_owned(), release, run });
        add(&format!("tch-{}", release.tch), |workspace, release| {
            release.activate(&workspace.shell)?;
            test(workspace, release)
        });
        if release == OLDEST {
            add("rust-bert", |workspace, _| rust_bert::check_with_its_own_tch(workspace));
        }
        if release == CURRENT {
            add("dependent", |workspace, _| dependent::check(workspace));
            add("rust-bert-shim", |workspace, _| rust_bert::check_with_shim(workspace));
        }
        if release == WITH_CPU_BUILD {
            add("cpu-only", |workspace, release| {
                workspace.shell.set_var("LIBTORCH", release.install_cpu_only(&workspace.shell)?);
                test(workspace, release)
            });
        }
    }
    checks
}

/// Each toolchain and each build takes gigabytes, so they are removed after use unless `keep`.
pub fn run(checkout: &Shell, only: &str, keep: bool) -> Result<()> {
    let mut checks = checks();
    checks.retain(|check| check.name.contains(only));
    ensure!(!checks.is_empty(), "no check is named like {only:?}");
    let mut outcomes = Vec::new();
    for neighbours in checks.chunk_by(|a, b| a.release == b.release) {
        for Check { name, release, run } in neighbours {
            let workspace = Workspace::new(checkout, name, release)?;
            outcomes.push((name, run(&workspace, release)));
            if !keep {
                checkout.remove_path(workspace.copy.with_file_name(""))?;
            }
        }
        if !keep && neighbours[0].release != CURRENT {
            neighbours[0].release.uninstall(checkout)?;
        }
    }
    for (name, outcome) in &outcomes {
        println!(
            "{name}: {}",
            outcome.as_ref().map_or_else(|error| format!("FAILED: {error:#}"), |()| "ok".into())
        );
    }
    ensure!(outcomes.iter().all(|(_, outcome)| outcome.is_ok()), "a check failed");
    Ok(())
}

/// A check's folder in the cache. Another tch needs another Cargo.lock, so it works on a copy.
pub struct Workspace {
    /// Starts in the copy, with the environment of a user who has set nothing up.
    pub shell: Shell,
    /// Of the working tree. Times are kept, so cargo rebuilds little.
    pub copy: PathBuf,
}

impl Workspace {
    fn new(checkout: &Shell, name: &str, release: &Release) -> Result<Self> {
        let copy = cache_dir()?.join("compat").join(name).join("tch-kernels");
        let workspace = Self { shell: Shell::new()?, copy };
        let copy = workspace.fresh_dir("tch-kernels")?;
        let files = cmd!(checkout, "git ls-files --cached --others --exclude-standard").read()?;
        let files = files.lines().filter(|path| checkout.path_exists(path));
        let options = ["--parents", "--preserve=mode,timestamps", "--target-directory"];
        cmd!(checkout, "cp {options...} {copy} {files...}").quiet().run()?;

        let shell = &workspace.shell;
        shell.change_dir(copy);
        shell.set_var("CARGO_TARGET_DIR", workspace.target_dir());
        // Cargo set this for xtask.
        shell.set_var("LD_LIBRARY_PATH", "");
        if shell.var_os("TORCH_CUDA_ARCH_LIST").is_none() {
            shell.set_var("TORCH_CUDA_ARCH_LIST", release.architecture);
        }
        Ok(workspace)
    }

    pub fn target_dir(&self) -> PathBuf {
        self.copy.with_file_name("target")
    }

    /// An empty folder beside the copy.
    pub fn fresh_dir(&self, name: &str) -> Result<PathBuf> {
        let dir = self.copy.with_file_name(name);
        self.shell.remove_path(&dir)?;
        Ok(self.shell.create_dir(dir)?)
    }
}

fn test(Workspace { shell, .. }: &Workspace, release: &Release) -> Result<()> {
    let version = release.tch;
    // torch-sys follows, because tch needs it and a program can link only one.
    cmd!(shell, "cargo update --quiet tch --precise {version}").run()?;
    // Debug info would add a third to the time.
    shell.set_var("CARGO_PROFILE_DEV_DEBUG", "false");
    check::test(shell)
}
