//! One release against every supported tch and libtorch.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

use crate::toolchain::{RELEASES, Release, cache_dir};
use crate::{check, dependent};

type Check<'a> = (String, Box<dyn Fn() -> Result<()> + 'a>);

pub fn run(shell: &Shell, only: &str) -> Result<()> {
    let mut checks: Vec<Check> = Vec::new();
    for release in &RELEASES {
        let name = format!("tch-{}", release.tch);
        checks.push((
            name.clone(),
            Box::new(move || test(shell, &name, release, &release.install(shell)?)),
        ));
    }
    // The one release for which conda-forge has a build.
    let cpu = &RELEASES[1];
    checks.push((
        "cpu-only".into(),
        Box::new(|| test(shell, "cpu-only", cpu, &cpu.install_cpu_only(shell)?)),
    ));
    checks.push(("dependent".into(), Box::new(|| dependent::check(shell))));

    checks.retain(|(name, _)| name.contains(only));
    ensure!(!checks.is_empty(), "no check is named like {only:?}");
    let outcomes: Vec<_> = checks.iter().map(|(name, check)| (name, check())).collect();
    for (name, outcome) in &outcomes {
        println!(
            "{name}: {}",
            outcome.as_ref().map_or_else(|error| format!("FAILED: {error:#}"), |()| "ok".into())
        );
    }
    ensure!(outcomes.iter().all(|(_, outcome)| outcome.is_ok()), "a check failed");
    Ok(())
}

/// A fresh copy of the working tree in the cache. Times are kept, so cargo rebuilds little.
pub fn copy_checkout(shell: &Shell, name: &str) -> Result<PathBuf> {
    let copy = cache_dir()?.join("compat").join(name).join("tch-kernels");
    shell.remove_path(&copy)?;
    shell.create_dir(&copy)?;
    let files = cmd!(shell, "git ls-files --cached --others --exclude-standard").read()?;
    let files = files.lines().filter(|path| shell.path_exists(path));
    cmd!(shell, "cp --parents --preserve=mode,timestamps --target-directory {copy} {files...}")
        .quiet()
        .run()?;
    Ok(copy)
}

/// Tests a copy, since another tch needs another Cargo.lock.
fn test(checkout: &Shell, name: &str, release: &Release, libtorch: &Path) -> Result<()> {
    let copy = copy_checkout(checkout, name)?;
    let shell = Shell::new()?;
    shell.change_dir(&copy);
    shell.set_var("CARGO_TARGET_DIR", copy.with_file_name("target"));
    shell.set_var("LIBTORCH", libtorch);
    shell.set_var("CUDA_HOME", "");
    let version = release.tch;
    // torch-sys follows, because tch needs it and a program can link only one.
    cmd!(shell, "cargo update --quiet tch --precise {version}").run()?;
    check::test(&shell)
}
