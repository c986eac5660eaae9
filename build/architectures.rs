//! The GPUs to build for, as `TORCH_CUDA_ARCH_LIST` gives them.

use std::fmt;

use anyhow::{Context, Result};

/// Code for 8.0 also runs on 8.6 and 8.9, and the driver compiles the PTX for other, newer GPUs.
const DEFAULT: &str = "7.5;8.0;9.0+PTX;10.0;12.0";

/// The kernels need Volta's memory model.
const OLDEST: u32 = 70;

/// The names that PyTorch also takes. A name comes before any other that is a part of it.
const NAMES: [(&str, &str); 19] = [
    ("Kepler+Tesla", "3.7"),
    ("Kepler", "3.5+PTX"),
    ("Maxwell+Tegra", "5.3"),
    ("Maxwell", "5.0;5.2+PTX"),
    ("Pascal", "6.0;6.1+PTX"),
    ("Volta+Tegra", "7.2"),
    ("Volta", "7.0+PTX"),
    ("Turing", "7.5+PTX"),
    ("Ampere+Tegra", "8.7"),
    ("Ampere", "8.0;8.6+PTX"),
    ("Ada", "8.9+PTX"),
    ("Hopper", "9.0+PTX"),
    // CUDA 13 renumbered it.
    ("Blackwell+Tegra", "10.1;11.0"),
    ("Blackwell", "10.0;12.0+PTX"),
    ("Rubin", "10.7+PTX"),
    ("native", DEFAULT),
    ("All", DEFAULT),
    ("Common", DEFAULT),
    ("Auto", DEFAULT),
];

pub struct Architectures {
    built: Vec<Architecture>,
    /// Those that were asked for, but that the kernels or this nvcc cannot be built for.
    pub left_out: Vec<Architecture>,
}

#[derive(PartialEq)]
pub struct Architecture {
    /// 90 for 9.0.
    number: u32,
    /// The PTX that it is compiled from: 75 for `9.0(7.5)`, and otherwise the same.
    source: u32,
    /// The `a` of `9.0a`, or nothing.
    variant: String,
    with_ptx: bool,
}

impl Architectures {
    /// `known` has the numbers that nvcc can build for. If `list` has none of them, the default
    /// list is built.
    pub fn choose(list: Option<&str>, known: &[u32]) -> Result<Self> {
        let can_build = |it: &Architecture| {
            it.source >= OLDEST && known.contains(&it.source) && known.contains(&it.number)
        };
        let (mut built, left_out): (Vec<_>, _) =
            parse(list.unwrap_or_default())?.into_iter().partition(can_build);
        if built.is_empty() {
            built = parse(DEFAULT)?.into_iter().filter(can_build).collect();
        }
        Ok(Self { built, left_out })
    }

    pub fn nvcc_flags(&self) -> impl Iterator<Item = String> {
        self.built.iter().map(|Architecture { number, source, variant, with_ptx }| {
            let source = format!("compute_{source}{variant}");
            let ptx = if *with_ptx { format!(",{source}") } else { String::new() };
            format!("-gencode=arch={source},code=[sm_{number}{variant}{ptx}]")
        })
    }
}

fn parse(list: &str) -> Result<Vec<Architecture>> {
    let list = NAMES.iter().fold(list.to_owned(), |list, (name, to)| list.replace(name, to));
    let mut architectures = Vec::new();
    for entry in list.split([';', ',', ' ', '\t', '\n']).filter(|entry| !entry.is_empty()) {
        let architecture = parse_entry(entry).with_context(|| {
            format!(
                "TORCH_CUDA_ARCH_LIST must be a list such as \"{DEFAULT}\", but has \"{entry}\""
            )
        })?;
        if !architectures.contains(&architecture) {
            architectures.push(architecture);
        }
    }
    Ok(architectures)
}

fn parse_entry(entry: &str) -> Option<Architecture> {
    let versions = entry.trim_end_matches("+PTX");
    let both = versions.strip_suffix(')').and_then(|versions| versions.split_once('('));
    let (target, source) = both.unwrap_or((versions, versions));
    let (number, variant) = parse_version(target)?;
    let (source, _) = parse_version(source)?;
    Some(Architecture { number, source, variant: variant.to_owned(), with_ptx: versions != entry })
}

/// 90 and "a" for "9.0a".
fn parse_version(version: &str) -> Option<(u32, &str)> {
    let (major, rest) = version.split_once('.')?;
    let (minor, variant) = rest.split_at_checked(1)?;
    let number = 10 * u32::from(major.parse::<u8>().ok()?) + minor.parse::<u32>().ok()?;
    ["", "a", "f"].contains(&variant).then_some((number, variant))
}

impl fmt::Display for Architecture {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "sm_{}{}{}", self.number, self.variant, if self.with_ptx { "+PTX" } else { "" })
    }
}

impl fmt::Display for Architectures {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.built.iter().map(ToString::to_string).collect::<Vec<_>>().join(" "))
    }
}
