//! A CUDA toolkit that matches libtorch.

use std::fmt::Write as _;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, bail, ensure};

use super::libtorch::Libtorch;
use crate::{OPT_OUT, setting};

const OLDEST: (u32, u32) = (12, 1);
/// After 2.11, an older toolkit's headers would give libtorch's `CUDAGraph` too few members.
const OLDEST_FOR_NEW_LIBTORCH: (u32, u32) = (12, 4);

pub struct Toolkit {
    pub nvcc: PathBuf,
    pub major: u32,
    /// Such as `13.0`.
    pub release: String,
    pub include_dir: PathBuf,
    /// The shared CUDA runtime.
    pub runtime: PathBuf,
}

impl Toolkit {
    /// Takes the toolkit that `CUDA_HOME` names, or else the first that matches.
    pub fn find(libtorch: &Libtorch, major: u32) -> Result<Self> {
        ensure!(
            major >= OLDEST.0,
            "libtorch was built for CUDA {major}, and the kernels need CUDA 12.1 or later. Install \
             a libtorch for CUDA 12, or set {OPT_OUT}=1 to build without them"
        );
        let wheels = libtorch.library_dir.join("../../nvidia");
        let candidates = match setting("CUDA_HOME") {
            Some(home) => vec![("CUDA_HOME", Path::new(&home).join("bin/nvcc"))],
            None => vec![
                ("beside libtorch", wheels.join(format!("cu{major}/bin/nvcc"))),
                ("PATH", nvcc_on_path().unwrap_or_else(|| "nvcc".into())),
                ("the usual place", "/usr/local/cuda/bin/nvcc".into()),
            ],
        };
        let mut rejections = String::new();
        for (source, nvcc) in candidates {
            match Self::at(&nvcc, libtorch, &wheels, major) {
                Ok(toolkit) => return Ok(toolkit),
                Err(why) => writeln!(rejections, "  {source}: {}: {why}", nvcc.display())?,
            }
        }
        let from_packages = match major {
            13.. => format!(
                "  - in the Python environment that holds torch, and with CUDA_HOME unset, run\n    \
                 pip install 'cuda-toolkit[nvcc,cccl,crt,nvvm]=={major}.0.*'\n    \
                 (for a torch built with CUDA {major}.N, ask for {major}.N.*)\n"
            ),
            // PyPI has no nvcc 12.
            _ => "  - install cuda-nvcc-impl and cuda-cudart-dev from conda-forge, in libtorch's CUDA\n    \
                  version, and set CUDA_HOME to that environment\n"
                .to_owned(),
        };
        bail!(
            "libtorch was built for CUDA {major}, and no usable nvcc {major}.x was found.\n\
             {rejections}Do one of these:\n{from_packages}  \
             - install CUDA toolkit {major}.x and set CUDA_HOME to it\n  \
             - set {OPT_OUT}=1 to build without the kernels, so that every op runs through aten"
        )
    }

    fn at(nvcc: &Path, libtorch: &Libtorch, wheels: &Path, major: u32) -> Result<Self> {
        let nvcc = fs::canonicalize(nvcc).ok().context("not found")?;
        let output = Command::new(&nvcc).arg("--version").output().context("does not run")?;
        let text = String::from_utf8_lossy(&output.stdout);
        let release = text.split_once("release ").and_then(|(_, rest)| rest.split(',').next());
        let release = release.context("prints no version")?.to_owned();
        let minor = release.strip_prefix(&format!("{major}.")).and_then(|it| it.parse().ok());
        let minor = minor.with_context(|| format!("is version {release}"))?;
        let oldest = if libtorch.version > (2, 11) { OLDEST_FOR_NEW_LIBTORCH } else { OLDEST };
        ensure!(
            (major, minor) >= oldest,
            "is version {release}, but with this libtorch the kernels need {}.{}",
            oldest.0,
            oldest.1
        );

        let root = nvcc.ancestors().nth(2).context("is not in a bin folder")?;
        let cpu = env::var("CARGO_CFG_TARGET_ARCH")?;
        // NVIDIA's name for ARM servers. Its "aarch64" is for Jetson.
        let servers = root.join("targets/sbsa-linux");
        let target = match cpu.as_str() {
            "aarch64" if servers.exists() => servers,
            _ => root.join(format!("targets/{cpu}-linux")),
        };
        let include_dir = [root.join("include"), target.join("include")]
            .into_iter()
            .find(|dir| dir.join("cuda_runtime.h").exists())
            .context("has no cuda_runtime.h")?;

        // libtorch's own copy comes first, so that the program loads one runtime.
        let runtime = [
            libtorch.library_dir.clone(),
            wheels.join(format!("cu{major}/lib")),
            wheels.join("cuda_runtime/lib"),
            root.join("lib64"),
            root.join("lib"),
            target.join("lib"),
            root.join(format!("lib/{cpu}-linux-gnu")),
        ]
        .iter()
        .find_map(|dir| runtime_in(dir, major))
        .with_context(|| format!("has no libcudart.so.{major}"))?;
        Ok(Self { nvcc, major, release, include_dir, runtime })
    }

    /// The architectures that this nvcc can build for, such as 90.
    pub fn known_architectures(&self) -> Result<Vec<u32>> {
        let output = Command::new(&self.nvcc).arg("--list-gpu-code").output()?;
        let names = str::from_utf8(&output.stdout)?.split_whitespace();
        let known: Vec<_> =
            names.filter_map(|name| name.strip_prefix("sm_")?.parse().ok()).collect();
        ensure!(!known.is_empty(), "{} lists no GPU that it builds for", self.nvcc.display());
        Ok(known)
    }
}

fn nvcc_on_path() -> Option<PathBuf> {
    env::split_paths(&env::var_os("PATH")?).map(|dir| dir.join("nvcc")).find(|path| path.exists())
}

fn runtime_in(dir: &Path, major: u32) -> Option<PathBuf> {
    fs::read_dir(dir.canonicalize().ok()?).ok()?.flatten().map(|entry| entry.path()).find(|path| {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        name.starts_with("libcudart") && name.ends_with(&format!(".so.{major}"))
    })
}
