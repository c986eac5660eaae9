//! The GPUs to build for, as `TORCH_CUDA_ARCH_LIST` gives them.

use std::fmt;

use anyhow::{Result, ensure};

/// Code for 8.0 also runs on 8.6 and 8.9, and the driver compiles the PTX for newer GPUs.
const DEFAULT: &str = "8.0;9.0+PTX";

/// The generation names that PyTorch also takes.
const GENERATIONS: [(&str, &str); 5] = [
    ("Turing", "7.5+PTX"),
    ("Ampere", "8.0;8.6+PTX"),
    ("Ada", "8.9+PTX"),
    ("Hopper", "9.0+PTX"),
    ("Blackwell", "10.0;12.0+PTX"),
];

pub struct Architectures(Vec<Architecture>);

#[derive(PartialEq)]
struct Architecture {
    /// Such as `90` or `90a`.
    code: String,
    with_ptx: bool,
}

impl Architectures {
    pub fn parse(list: Option<&str>) -> Result<Self> {
        let list = list.filter(|list| !list.trim().is_empty()).unwrap_or(DEFAULT);
        let list =
            GENERATIONS.iter().fold(list.to_owned(), |list, (name, to)| list.replace(name, to));
        let mut architectures = Vec::new();
        for entry in list.split([';', ',', ' ']).filter(|entry| !entry.is_empty()) {
            let version = entry.trim_end_matches("+PTX");
            let (major, minor) = version.split_once('.').unwrap_or_default();
            ensure!(
                major.parse::<u8>().is_ok()
                    && minor.trim_end_matches(['a', 'f']).parse::<u8>().is_ok(),
                "TORCH_CUDA_ARCH_LIST must be a list such as \"{DEFAULT}\", but has \"{entry}\""
            );
            let architecture =
                Architecture { code: format!("{major}{minor}"), with_ptx: version != entry };
            if !architectures.contains(&architecture) {
                architectures.push(architecture);
            }
        }
        ensure!(!architectures.is_empty(), "TORCH_CUDA_ARCH_LIST names no architecture");
        Ok(Self(architectures))
    }

    pub fn nvcc_flags(&self) -> impl Iterator<Item = String> {
        self.0.iter().map(|Architecture { code, with_ptx }| {
            let ptx = if *with_ptx { format!(",compute_{code}") } else { String::new() };
            format!("-gencode=arch=compute_{code},code=[sm_{code}{ptx}]")
        })
    }
}

impl fmt::Display for Architectures {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = |Architecture { code, with_ptx }: &Architecture| {
            format!("sm_{code}{}", if *with_ptx { "+PTX" } else { "" })
        };
        f.write_str(&self.0.iter().map(name).collect::<Vec<_>>().join(" "))
    }
}
