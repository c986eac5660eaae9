//! The results and charts of docs/benchmarks.md, from the benchmark's JSON.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result};
use plotters::prelude::*;
use xshell::Shell;

use crate::report::Report;
use crate::root;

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

pub fn write(shell: &Shell, json: &Path, programs: Option<&Path>) -> Result<()> {
    let read = |path| -> Result<Report> { Ok(serde_json::from_str(&shell.read_file(path)?)?) };
    let mut report = read(json)?;
    if let Some(programs) = programs {
        report.rows.splice(..0, read(programs)?.rows);
    }
    let page = shell.read_file(PAGE)?;
    let (method, _) =
        page.split_once(MARKER).with_context(|| format!("{PAGE} has lost its marker"))?;
    let charts_dir = shell.create_dir(root().join("docs/charts"))?;

    let mut images = String::new();
    for [file, title, axis, prefix] in CHARTS {
        draw(&report, &charts_dir.join(file).with_extension("svg"), title, axis, prefix)?;
        images += &format!("![{title}](charts/{file}.svg)\n\n");
    }
    let Report { machine, gpu_copy_gb_per_s: gpu, pcie_gb_per_s: pcie, .. } = &report;
    let tables = report.tables();
    Ok(shell.write_file(
        PAGE,
        format!("{method}{MARKER}\n\n## Results\n\n```text\n{machine}\nGPU copy {gpu:.0} GB/s, PCIe {pcie:.1} GB/s\n```\n\n{images}{tables}"),
    )?)
}

fn draw(report: &Report, path: &Path, title: &str, axis: &str, prefix: &str) -> Result<()> {
    let mut series: BTreeMap<&str, Vec<(f64, f64)>> = BTreeMap::new();
    for row in &report.rows {
        if let Some((name, x)) = row.point.as_ref().filter(|(name, _)| name.starts_with(prefix)) {
            series
                .entry(name.rsplit(": ").next().unwrap_or(name))
                .or_default()
                .push((*x, row.ratio()));
        }
    }
    let points = || series.values().flatten();
    let left = points()
        .map(|point| point.0)
        .reduce(f64::min)
        .with_context(|| format!("no results for {title}"))?;
    let right = points().map(|point| point.0).fold(left, f64::max);
    let top = points().map(|point| point.1).fold(2.0, f64::max);

    let canvas = SVGBackend::new(path, (860, 420)).into_drawing_area();
    canvas.fill(&WHITE)?;
    let mut chart = ChartBuilder::on(&canvas)
        .caption(title, ("sans-serif", 20))
        .margin(12)
        .margin_right(if series.len() > 1 { 170 } else { 30 })
        .x_label_area_size(44)
        .y_label_area_size(56)
        .build_cartesian_2d((left..right).log_scale(), (0.5..1.3 * top).log_scale().base(2.0))?;
    chart
        .configure_mesh()
        .max_light_lines(0)
        .label_style(("sans-serif", 15))
        .x_desc(axis)
        .y_desc("times as fast as stock")
        .x_label_formatter(&|x| if *x >= 1e4 { format!("{x:e}") } else { format!("{}", *x as f32) })
        .y_label_formatter(&|ratio| format!("{ratio}x"))
        .draw()?;
    chart.draw_series(LineSeries::new([(left, 1.0), (right, 1.0)], BLACK))?;
    for (index, (name, points)) in series.iter().enumerate() {
        let color = Palette99::pick([3, 0, 1, 4, 5, 6, 7, 12, 19][index % 9]);
        chart.draw_series(
            LineSeries::new(points.iter().copied(), color.filled().stroke_width(2)).point_size(3),
        )?;
        if series.len() > 1 {
            let y = 60 + 22 * index as i32;
            canvas.draw(&Rectangle::new([(706, y), (718, y + 12)], color.filled()))?;
            canvas.draw(&Text::new(*name, (724, y), ("sans-serif", 16)))?;
        }
    }
    Ok(canvas.present()?)
}
