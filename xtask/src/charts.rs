//! The benchmark's charts, as SVG files.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result};
use plotters::prelude::*;

use crate::report::{PROGRAMS, Report, times};

/// A bar for each whole program.
pub fn draw_programs(report: &Report, path: &Path, title: &str) -> Result<()> {
    let mut rows: Vec<_> = report.rows.iter().filter(|row| row.group == PROGRAMS).collect();
    rows.sort_by(|a, b| a.ratio().total_cmp(&b.ratio()));
    let longest = rows.last().with_context(|| format!("no results for {title}"))?.ratio();
    let canvas = SVGBackend::new(path, (860, 300)).into_drawing_area();
    canvas.fill(&WHITE)?;
    let mut chart = ChartBuilder::on(&canvas)
        .caption(title, ("sans-serif", 20))
        .margin(12)
        .x_label_area_size(44)
        .build_cartesian_2d(0.0..1.12 * longest, 0.0..rows.len() as f64)?;
    chart
        .configure_mesh()
        .disable_mesh()
        .label_style(("sans-serif", 15))
        .x_desc("times as fast as stock")
        .x_label_formatter(&|ratio| format!("{}x", *ratio as f32))
        .draw()?;
    for (at, row) in rows.iter().enumerate() {
        let (y, ratio) = (at as f64, row.ratio());
        let bar = |from, to, color: RGBColor| {
            Rectangle::new([(from, y + 0.15), (to, y + 0.85)], color.filled())
        };
        chart.draw_series([
            bar(0.0, 1.0, RGBColor(220, 224, 230)),
            bar(1.0, ratio, RGBColor(0, 130, 200)),
        ])?;
        let label = |text, x| Text::new(text, (x + 0.015, y + 0.66), ("sans-serif", 15));
        let name = row.name.split(',').next().unwrap_or_default().to_owned();
        chart.draw_series([label(name, 0.0), label(times(ratio), ratio)])?;
    }
    Ok(canvas.present()?)
}

/// A line for each series whose name starts with `prefix`.
pub fn draw_series(
    report: &Report,
    path: &Path,
    title: &str,
    axis: &str,
    prefix: &str,
) -> Result<()> {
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
