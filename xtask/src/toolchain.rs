//! Installs libtorch, nvcc and other tools into a cache outside the checkout.

use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

use crate::root;

/// A tch release, with the libtorch that it takes and the CUDA that PyPI's was built for.
#[derive(PartialEq)]
pub struct Release {
    pub tch: &'static str,
    torch: &'static str,
    cuda: &'static str,
    /// The one GPU that its checks build for, to save time. Between them they cover the default list.
    pub architecture: &'static str,
}

pub static RELEASES: [Release; 7] = [
    Release { tch: "0.17.0", torch: "2.4.0", cuda: "12.1", architecture: "7.5+PTX" },
    Release { tch: "0.20.0", torch: "2.7.0", cuda: "12.6", architecture: "8.0+PTX" },
    Release { tch: "0.22.0", torch: "2.9.0", cuda: "12.8", architecture: "12.0" },
    Release { tch: "0.24.0", torch: "2.11.0", cuda: "13.0.2", architecture: "9.0+PTX" },
    Release { tch: "0.26.0", torch: "2.13.0", cuda: "13.0.3", architecture: "9.0+PTX" },
    Release { tch: "0.27.0", torch: "2.15.0", cuda: "13.2.2", architecture: "10.0" },
    Release { tch: "0.28.0", torch: "2.16.0", cuda: "13.2.2", architecture: "9.0+PTX" },
];
pub static OLDEST: &Release = &RELEASES[0];
/// The one in Cargo.lock.
pub static CURRENT: &Release = &RELEASES[3];
/// The one whose libtorch conda-forge has.
pub static WITH_CPU_BUILD: &Release = &RELEASES[4];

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
        // pip's cache would hold a second copy of several gigabytes.
        let options = ["--quiet", "--no-compile", "--no-cache-dir"];
        Ok(cmd!(shell, "{dir}/bin/python -m pip install {options...} {packages...}").run()?)
    })
}

fn conda_environment(shell: &Shell, name: &str, packages: &[String]) -> Result<PathBuf> {
    cached(name, |dir| {
        let create = cmd!(
            shell,
            "micromamba create --yes --quiet --prefix {dir} --channel conda-forge {packages...}"
        );
        create.run().context("this check needs micromamba on PATH")
    })
}

impl Release {
    /// Installs libtorch with its nvcc, makes `shell` build with them, and returns `LIBTORCH`.
    pub fn activate(&self, shell: &Shell) -> Result<PathBuf> {
        let libtorch = self.install_libtorch(shell)?;
        shell.set_var("LIBTORCH", &libtorch);
        // torch-sys has to be told. Of the releases here, only the oldest has the older ABI.
        shell.set_var("LIBTORCH_CXX11_ABI", if self == OLDEST { "0" } else { "1" });
        shell.set_var("CUDA_HOME", "");
        if !self.has_nvcc_on_pypi() {
            let packages =
                ["cuda-nvcc-impl", "cuda-cudart-dev"].map(|name| format!("{name}={}", self.cuda));
            shell.set_var("CUDA_HOME", conda_environment(shell, &self.name("-nvcc"), &packages)?);
        }
        Ok(libtorch)
    }

    /// Installs conda-forge's CPU-only libtorch, and returns the value for `LIBTORCH`.
    pub fn install_cpu_only(&self, shell: &Shell) -> Result<PathBuf> {
        let package = format!("libtorch={}=cpu_generic*", self.torch);
        conda_environment(shell, &self.name("-cpu"), &[package])
    }

    pub fn uninstall(&self, shell: &Shell) -> Result<()> {
        let cache = cache_dir()?;
        let remove = |suffix| shell.remove_path(cache.join(self.name(suffix)));
        Ok(["", "-nvcc", "-cpu"].into_iter().try_for_each(remove)?)
    }

    /// Installs PyTorch, and returns the Python that has it.
    pub fn python(&self, shell: &Shell) -> Result<PathBuf> {
        let mut packages = vec![format!("torch=={}", self.torch)];
        if self.has_nvcc_on_pypi() {
            // Without crt and nvvm, pip takes a newer NVVM, whose output ptxas rejects.
            packages.push(format!("cuda-toolkit[nvcc,cccl,crt,nvvm]=={}", self.cuda));
        }
        Ok(python_environment(shell, &self.name(""), &packages)?.join("bin/python"))
    }

    fn install_libtorch(&self, shell: &Shell) -> Result<PathBuf> {
        let python = self.python(shell)?;
        let ask = "import sysconfig; print(sysconfig.get_path('platlib'))";
        Ok(Path::new(&cmd!(shell, "{python} -c {ask}").read()?).join("torch"))
    }

    fn has_nvcc_on_pypi(&self) -> bool {
        !self.cuda.starts_with("12.")
    }

    /// Of one of its folders in the cache.
    fn name(&self, suffix: &str) -> String {
        format!("torch-{}{suffix}", self.torch)
    }
}

pub fn patchelf(shell: &Shell) -> Result<PathBuf> {
    Ok(conda_environment(shell, "patchelf", &["patchelf".to_owned()])?.join("bin/patchelf"))
}

/// Installs a program from the PyPI package of its name.
pub fn linter(shell: &Shell, name: &str, version: &str) -> Result<PathBuf> {
    let packages = [format!("{name}=={version}")];
    Ok(python_environment(shell, &format!("{name}-{version}"), &packages)?.join("bin").join(name))
}

/// Points the link that .cargo/config.toml names at the cached libtorch, so that plain cargo works
/// too. A libtorch that the user has chosen is left alone.
pub fn prepare_checkout(shell: &Shell) -> Result<()> {
    let link = root().join(".libtorch");
    let is_chosen = env::var_os("LIBTORCH").is_some_and(|libtorch| libtorch != link);
    if is_chosen || env::var_os("LIBTORCH_USE_PYTORCH").is_some() {
        return Ok(());
    }
    let libtorch = CURRENT.install_libtorch(shell)?;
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
    let major = CURRENT.cuda.split('.').next().unwrap_or_default();
    let version = cmd!(shell, "{home}/bin/nvcc --version").quiet().read().unwrap_or_default();
    if !version.contains(&format!("release {major}.")) {
        eprintln!(
            "CUDA_HOME has no nvcc {major}, so the cached one is used. Unset it for plain cargo."
        );
        shell.set_var("CUDA_HOME", "");
    }
}
