//! A small folder that runs on a GPU host with PyTorch, but no Rust and no network.

use std::path::PathBuf;

use anyhow::Result;
use serde::Deserialize;
use xshell::{Shell, cmd};

#[derive(Deserialize)]
struct Artifact {
    executable: PathBuf,
    target: Target,
}

#[derive(Deserialize)]
struct Target {
    name: String,
    kind: Vec<String>,
}

pub fn build(shell: &Shell) -> Result<()> {
    let build = cmd!(
        shell,
        "cargo build --release --tests --examples --benches --message-format=json-render-diagnostics"
    );
    let messages = build.read()?;
    for artifact in messages.lines().filter_map(|line| serde_json::from_str::<Artifact>(line).ok())
    {
        let Target { name, kind } = artifact.target;
        if let Some(kind @ ("test" | "bench" | "example")) = kind.first().map(String::as_str) {
            shell.copy_file(
                artifact.executable,
                shell.create_dir(format!("bundle/{kind}"))?.join(name),
            )?;
        }
    }
    shell.copy_file("xtask/run-bundle.sh", "bundle/run")?;
    println!("Copy bundle/ to the GPU host, and run bundle/run there.");
    Ok(())
}
