//! Checks that includes only go down, in the order that docs/architecture.md gives.

use anyhow::{Result, ensure};
use xshell::Shell;

/// From the top. A file belongs to the first layer that its path starts with.
const LAYERS: [&str; 11] = [
    "tests/",
    "cpp/bridge/",
    "cpp/deferred/",
    "cpp/install/",
    // It is built on the other families.
    "cpp/ops/transfer/",
    "cpp/ops/",
    "cpp/core/",
    "cpp/runtime/cuda/",
    "cpp/runtime/",
    "cpp/compat.h",
    "cuda/",
];

const FOR_NVRTC: [&str; 2] = ["cuda/device/", "cuda/fused/"];

/// Why `path` may not include `header`, if so.
fn objection(path: &str, header: &str) -> Option<&'static str> {
    let depth = |path: &str| LAYERS.iter().position(|layer| path.starts_with(layer));
    let is_from = |prefixes: &[&str]| prefixes.iter().any(|prefix| header.starts_with(prefix));
    if depth(header).is_some() && depth(header) < depth(path) {
        Some("that is in a higher layer")
    } else if is_from(&["rust/", "tch-kernels/"]) && !path.starts_with("cpp/bridge/") {
        Some("only cpp/bridge/ knows of Rust")
    } else if FOR_NVRTC.iter().any(|folder| path.starts_with(folder))
        && !is_from(&FOR_NVRTC)
        && !is_from(&["cstdint"])
    {
        Some("NVRTC has no other headers")
    } else if is_from(&["ATen/", "c10/", "torch/"]) && path.starts_with("cuda/") {
        Some("kernels do not use libtorch")
    } else {
        None
    }
}

pub fn check(shell: &Shell, sources: &[&str]) -> Result<()> {
    let mut faults = Vec::new();
    for path in sources {
        for line in shell.read_file(path)?.lines() {
            let Some(header) = line.strip_prefix("#include ") else { continue };
            let reason = objection(path, header.trim_start_matches(['"', '<']));
            faults.extend(reason.map(|reason| format!("{path} includes {header}, but {reason}")));
        }
    }
    ensure!(faults.is_empty(), "{}", faults.join("\n"));
    Ok(())
}
