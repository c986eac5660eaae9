//! Installs libtorch, nvcc and other tools into a cache outside the checkout.

use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

use crate::root;

/// A tch release, with the libtorch that it takes and the CUDA that this was built for.
pub struct Release {
    pub tch: &'static str,
    pub torch: &'static str,
    cuda: &'static str,
}

/// The first is the one in Cargo.lock.
pub const RELEASES: [Release; 3] = [
    Release { tch: "0.24.0", torch: "2.11.0", cuda: "13.0.2" },
    Release { tch: "0.26.0", torch: "2.13.0", cuda: "13.0.3" },
    Release { tch: "0.27.0", torch: "2.15.0", cuda: "13.2.2" },
];

pub fn cache_dir() -> Result<PathBuf> {
    let base = env::var_os("XDG_CACHE_HOME").filter(|dir| !dir.is_empty()).map(PathBuf::from);
    let base = base.or_else(|| Some(env::home_dir()?.join(".cache"))).context("HOME is not set")?;
    Ok(base.join("tch-kernels"))
}

/// Makes `name` in the cache by running `install` on it, unless an earlier run finished that.
fn cached(name: &str, install: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    let dir = cache_dir()?.join(name);
    let finished = dir.join(".finished");
    if !finished.exists() {
        eprintln!("Installing {name} into {}", dir.display());
        install(&dir).with_context(|| format!("installing {name}"))?;
        fs::write(finished, "")?;
    }
    Ok(dir)
}

fn python_environment(shell: &Shell, name: &str, packages: &[String]) -> Result<PathBuf> {
    cached(name, |dir| {
        cmd!(shell, "python3 -m venv {dir}")
            .run()
            .context("Python 3.10 or later is needed, with its venv module")?;
        Ok(cmd!(shell, "{dir}/bin/python -m pip install --quiet --no-compile {packages...}")
            .run()?)
    })
}

impl Release {
    /// Installs libtorch with its nvcc, and returns the value for `LIBTORCH`.
    pub fn install(&self, shell: &Shell) -> Result<PathBuf> {
        // Without crt and nvvm, pip takes a newer NVVM, whose output ptxas rejects.
        let packages = [
            format!("torch=={}", self.torch),
            format!("cuda-toolkit[nvcc,cccl,crt,nvvm]=={}", self.cuda),
        ];
        let dir = python_environment(shell, &format!("torch-{}", self.torch), &packages)?;
        let ask = "import sysconfig; print(sysconfig.get_path('platlib'))";
        Ok(Path::new(&cmd!(shell, "{dir}/bin/python -c {ask}").read()?).join("torch"))
    }

    /// Installs conda-forge's CPU-only libtorch, and returns the value for `LIBTORCH`.
    pub fn install_cpu_only(&self, shell: &Shell) -> Result<PathBuf> {
        let package = format!("libtorch={}=cpu_generic*", self.torch);
        cached(&format!("torch-{}-cpu", self.torch), |dir| {
            let create = cmd!(
                shell,
                "micromamba create --yes --quiet --prefix {dir} --channel conda-forge {package}"
            );
            create.run().context("this check needs micromamba on PATH")
        })
    }
}

pub fn clang_format(shell: &Shell) -> Result<PathBuf> {
    const VERSION: &str = "23.1.5";
    let packages = [format!("clang-format=={VERSION}")];
    Ok(python_environment(shell, &format!("clang-format-{VERSION}"), &packages)?
        .join("bin/clang-format"))
}

/// Points the link that .cargo/config.toml names at the cached libtorch, so that plain cargo works
/// too. A libtorch that the user has chosen is left alone.
pub fn prepare_checkout(shell: &Shell) -> Result<()> {
    let link = root().join(".libtorch");
    let is_chosen = env::var_os("LIBTORCH").is_some_and(|libtorch| libtorch != link);
    if is_chosen || env::var_os("LIBTORCH_USE_PYTORCH").is_some() {
        return Ok(());
    }
    let libtorch = RELEASES[0].install(shell)?;
    if fs::read_link(&link).ok().as_ref() != Some(&libtorch) {
        let _ = fs::remove_file(&link);
        std::os::unix::fs::symlink(libtorch, link)?;
    }
    ignore_mismatched_toolkit(shell);
    Ok(())
}

/// A machine's own toolkit is often older than the one that the cached libtorch needs.
fn ignore_mismatched_toolkit(shell: &Shell) {
    let Some(home) = env::var_os("CUDA_HOME").filter(|home| !home.is_empty()) else { return };
    let major = RELEASES[0].cuda.split('.').next().unwrap_or_default();
    let version = cmd!(shell, "{home}/bin/nvcc --version").quiet().read().unwrap_or_default();
    if !version.contains(&format!("release {major}.")) {
        eprintln!(
            "CUDA_HOME has no nvcc {major}, so the cached one is used. Unset it for plain cargo."
        );
        shell.set_var("CUDA_HOME", "");
    }
}
