//! The results and charts of docs/benchmarks.md, from the benchmark's JSON.

use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Result};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use xshell::Shell;

use crate::report::{Report, markdown, time, times};
use crate::{charts, root};

const PAGE: &str = "docs/benchmarks.md";
const MARKER: &str = "<!-- `cargo xtask benchmark-page` writes everything below. -->";

/// Each chart's file, title and x axis, and how its series' names begin.
const CHARTS: [[&str; 4]; 3] = [
    [
        "masked-copy",
        "masked_copy_ of 256 MiB into pinned memory, against the best stock recipe",
        "mask density",
        "masked_copy_",
    ],
    ["density", "Drop-ins by mask density, 2^25 f32", "mask density", "density: "],
    ["size", "Drop-ins by size, f32, density 0.5", "elements", "size: "],
];

/// A time that benches/compiled.py wrote.
#[derive(Deserialize)]
struct Compiled {
    group: String,
    name: String,
    ms: f64,
}

fn read<T: DeserializeOwned>(shell: &Shell, path: &Path) -> Result<T> {
    Ok(serde_json::from_str(&shell.read_file(path)?)?)
}

pub fn write(
    shell: &Shell,
    json: &Path,
    programs: Option<&Path>,
    compiled: Option<&Path>,
) -> Result<()> {
    let mut report: Report = read(shell, json)?;
    let page = shell.read_file(PAGE)?;
    let (method, _) =
        page.split_once(MARKER).with_context(|| format!("{PAGE} has lost its marker"))?;
    let charts_dir = shell.create_dir(root().join("docs/charts"))?;

    let mut images = String::new();
    let mut place = |file: &str, title: &str| {
        images += &format!("![{title}](charts/{file}.svg)\n\n");
        charts_dir.join(file).with_extension("svg")
    };
    if let Some(programs) = programs {
        const TITLE: &str = "Stock tch programs after install()";
        report.rows.splice(..0, read::<Report>(shell, programs)?.rows);
        charts::draw_programs(&report, &place("programs", TITLE), TITLE)?;
    }
    for [file, title, axis, prefix] in CHARTS {
        charts::draw_series(&report, &place(file, title), title, axis, prefix)?;
    }
    let Report { machine, gpu_copy_gb_per_s: gpu, pcie_gb_per_s: pcie, .. } = &report;
    let mut tables = report.tables();
    if let Some(compiled) = compiled {
        tables += &against_compiled(&report, &read::<Vec<_>>(shell, compiled)?)?;
    }
    Ok(shell.write_file(
        PAGE,
        format!("{method}{MARKER}\n\n## Results\n\n```text\n{machine}\nGPU copy {gpu:.0} GB/s, PCIe {pcie:.1} GB/s\n```\n\n{images}{tables}"),
    )?)
}

/// Our rows once more, with torch.compile as their baseline and its greatest lead first.
fn against_compiled(report: &Report, compiled: &[Compiled]) -> Result<String> {
    let pair = |Compiled { group, name, ms }: &Compiled| {
        let row = report.rows.iter().find(|row| (&row.group, &row.name) == (group, name));
        let ours = row.with_context(|| format!("no results for {group}/{name}"))?.ours.ms;
        Ok((ms / ours, [name.clone(), time(ours), time(*ms), times(ms / ours)]))
    };
    let mut rows = compiled.iter().map(pair).collect::<Result<Vec<_>>>()?;
    rows.sort_by(|a, b| a.0.total_cmp(&b.0));
    let count = |range: Range<f64>| rows.iter().filter(|(ratio, _)| range.contains(ratio)).count();
    let (losses, ties, wins) = (count(0.0..0.95), count(0.95..1.05), count(1.05..f64::INFINITY));
    let table =
        markdown(["Case", "Ours", "torch.compile", "Ratio"], rows.into_iter().map(|row| row.1));
    Ok(format!(
        "\n### against torch.compile\n\nIt is faster in {losses} cases, within 5% in {ties}, and slower in {wins}.\n\n{table}\n"
    ))
}
