//! The libtorch that torch-sys chose.

use std::path::PathBuf;
use std::{env, fs};

use anyhow::{Context, Result, ensure};

use crate::setting;

pub struct Libtorch {
    pub library_dir: PathBuf,
    pub include_dir: PathBuf,
    pub cxx11_abi: String,
    pub cpp_standard: &'static str,
}

impl Libtorch {
    pub fn find() -> Result<Self> {
        let reported = env::var("DEP_TCH_LIBTORCH_LIB")
            .context("torch-sys named no libtorch folder; tch-kernels supports Linux only")?;
        let library_dir = fs::canonicalize(&reported)
            .with_context(|| format!("libtorch is not at {reported}; check LIBTORCH"))?;
        let include_dir = [setting("LIBTORCH_INCLUDE").map(PathBuf::from)]
            .into_iter()
            .chain([Some(library_dir.join("..")), setting("LIBTORCH").map(PathBuf::from)])
            .flatten()
            .map(|root| root.join("include"))
            .find(|dir| dir.join("ATen").is_dir())
            .context("libtorch's headers are missing; set LIBTORCH_INCLUDE to the folder above include/ATen")?
            .canonicalize()?;

        let header = include_dir.join("torch/headeronly/version.h");
        let header = fs::read_to_string(header).unwrap_or_default();
        let number = |name: &str| -> Option<u32> {
            header.lines().find_map(|line| line.strip_prefix(name)?.trim().parse().ok())
        };
        let version =
            number("#define TORCH_VERSION_MAJOR").zip(number("#define TORCH_VERSION_MINOR"));
        ensure!(
            version >= Some((2, 11)),
            "the libtorch in {} is older than 2.11; install the one that your tch version takes",
            library_dir.display()
        );
        Ok(Self {
            library_dir,
            include_dir,
            cxx11_abi: setting("LIBTORCH_CXX11_ABI").unwrap_or_else(|| "1".to_owned()),
            cpp_standard: if version > Some((2, 11)) { "c++20" } else { "c++17" },
        })
    }

    /// The major version of the CUDA runtime that libtorch loads, or `None` if it loads none.
    pub fn cuda_major(&self) -> Result<Option<u32>> {
        let path = self.library_dir.join("libc10_cuda.so");
        if !path.exists() {
            return Ok(None);
        }
        // The library names its dependency as libcudart.so.13, or libcudart-<hash>.so.12.
        let major = fs::read(&path)?
            .split(|&byte| byte == 0)
            .filter(|name| name.starts_with(b"libcudart"))
            .find_map(|name| str::from_utf8(name).ok()?.rsplit_once(".so.")?.1.parse().ok());
        major.map(Some).with_context(|| format!("{} names no CUDA runtime", path.display()))
    }
}
