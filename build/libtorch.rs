//! The libtorch that torch-sys chose.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result};

use crate::{setting, targets};

pub const OLDEST: (u32, u32) = (2, 4);

pub struct Libtorch {
    pub library_dir: PathBuf,
    pub include_dir: PathBuf,
    pub version: (u32, u32),
    pub cpp_standard: &'static str,
}

/// What a libtorch offers our kernels.
pub enum Backend {
    /// With the major version of the runtime that it loads.
    Cuda {
        major: u32,
    },
    NotLinux,
    Static,
    Rocm,
    CpuOnly,
}

impl Libtorch {
    /// `None` if torch-sys took none, as it does under tch's `doc-only` feature.
    pub fn find(out_dir: &Path) -> Result<Option<Self>> {
        let reported = match env::var_os("DEP_TCH_LIBTORCH_LIB") {
            None if targets("windows") => choice_on_windows(out_dir)?,
            reported => reported.map(PathBuf::from),
        };
        let Some(reported) = reported else { return Ok(None) };
        let library_dir = dunce::canonicalize(&reported).with_context(|| {
            format!("libtorch is not at {}; check LIBTORCH", reported.display())
        })?;
        let include_dir = [setting("LIBTORCH_INCLUDE").map(PathBuf::from)]
            .into_iter()
            .chain([Some(library_dir.join("..")), setting("LIBTORCH").map(PathBuf::from)])
            .flatten()
            .map(|root| root.join("include"))
            .find(|dir| dir.join("ATen").is_dir())
            .context("libtorch's headers are missing; set LIBTORCH_INCLUDE to the folder above include/ATen")?;
        let include_dir = dunce::canonicalize(include_dir)?;

        let version = version_in(&include_dir).filter(|&found| found >= OLDEST).with_context(|| {
            format!(
                "the libtorch in {} is older than 2.4; install the one that your tch version takes",
                library_dir.display()
            )
        })?;
        let cpp_standard = if version > (2, 11) { "c++20" } else { "c++17" };
        Ok(Some(Self { library_dir, include_dir, version, cpp_standard }))
    }

    pub fn backend(&self) -> Result<Backend> {
        let has = |name: &str| self.library_dir.join(name).exists();
        let asks_for_static = setting("LIBTORCH_STATIC")
            .is_some_and(|value| !["0", "false", "FALSE"].contains(&value.as_str()));
        Ok(if !targets("linux") {
            Backend::NotLinux
        } else if has("libtorch_hip.so") {
            Backend::Rocm
        } else if asks_for_static {
            Backend::Static
        } else if has("libc10_cuda.so") {
            Backend::Cuda { major: self.cuda_major()? }
        } else {
            Backend::CpuOnly
        })
    }

    /// Whether libtorch was built with libstdc++'s `std::string` of C++11, and not the older one.
    /// PyPI's have the older one up to 2.6.
    pub fn has_cxx11_abi(&self) -> bool {
        // The constructor of c10::Error, which takes a string. "Ss" stands for the older one.
        const WITH_OLD_STRING: &[u8] = b"_ZN3c105ErrorC1ENS_14SourceLocationESs";
        let read = |name| fs::read(self.library_dir.join(name));
        let library = read("libc10.so").or_else(|_| read("libc10.a")).unwrap_or_default();
        !library.split(|&byte| byte == 0).any(|name| name == WITH_OLD_STRING)
    }

    fn cuda_major(&self) -> Result<u32> {
        let path = self.library_dir.join("libc10_cuda.so");
        // The library names its dependency as libcudart.so.13, or libcudart-<hash>.so.11.0.
        let major_in = |name: &[u8]| {
            str::from_utf8(name).ok()?.split_once(".so.")?.1.split('.').next()?.parse().ok()
        };
        fs::read(&path)?
            .split(|&byte| byte == 0)
            .filter(|name| name.starts_with(b"libcudart"))
            .find_map(major_in)
            .with_context(|| format!("{} names no CUDA runtime", path.display()))
    }
}

fn version_in(include_dir: &Path) -> Option<(u32, u32)> {
    // The numbers moved to the first of these in 2.10.
    let header = ["torch/headeronly/version.h", "torch/csrc/api/include/torch/version.h"]
        .iter()
        .find_map(|path| fs::read_to_string(include_dir.join(path)).ok())?;
    let number =
        |name: &str| header.lines().find_map(|line| line.strip_prefix(name)?.trim().parse().ok());
    number("#define TORCH_VERSION_MAJOR").zip(number("#define TORCH_VERSION_MINOR"))
}

/// torch-sys does not report its library folder on Windows, so this looks where it does.
fn choice_on_windows(out_dir: &Path) -> Result<Option<PathBuf>> {
    if setting("LIBTORCH_USE_PYTORCH").is_some() {
        let ask = "import torch; print(torch.__path__[0])";
        let answer = Command::new("python").args(["-c", ask]).output().context("running python")?;
        return Ok(Some(Path::new(str::from_utf8(&answer.stdout)?.trim()).join("lib")));
    }
    if let Some(root) = setting("LIBTORCH_LIB").or_else(|| setting("LIBTORCH")) {
        return Ok(Some(Path::new(&root).join("lib")));
    }
    // tch's `download-libtorch` unpacks it in the output folder of torch-sys, which is beside ours.
    let outputs = fs::read_dir(out_dir.join("../.."))?.flatten();
    Ok(outputs
        .map(|output| output.path().join("out/libtorch/libtorch/lib"))
        .filter_map(|dir| Some((dir.metadata().ok()?.modified().ok()?, dir)))
        .max()
        .map(|(_, newest)| newest))
}
