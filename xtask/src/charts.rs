//! The benchmark's charts, as SVG files.

use std::path::Path;

use anyhow::{Context, Result};
use plotters::prelude::*;

use crate::report::{FUSED_PROGRAMS, Report, times};

/// A bar for each whole program.
pub fn draw_programs(report: &Report, path: &Path, title: &str) -> Result<()> {
    let rows = report.rows.iter().filter(|row| row.group == FUSED_PROGRAMS);
    let mut rows = Vec::from_iter(rows.filter_map(|row| Some((row, row.ratio_to_stock()?))));
    rows.sort_by(|a, b| a.1.total_cmp(&b.1));
    let longest = rows.last().with_context(|| format!("no results for {title}"))?.1;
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
    for (at, &(row, ratio)) in rows.iter().enumerate() {
        let y = at as f64;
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

/// A line of ratios by the mask's density.
pub fn draw_masked_copies(report: &Report, path: &Path, title: &str) -> Result<()> {
    let points =
        Vec::from_iter(report.rows.iter().filter_map(|row| Some((row.density?, row.ratio()))));
    let (left, right) = (points.first().with_context(|| format!("no results for {title}"))?.0, 1.0);
    let top = points.iter().map(|point| point.1).fold(2.0, f64::max);

    let canvas = SVGBackend::new(path, (860, 420)).into_drawing_area();
    canvas.fill(&WHITE)?;
    let mut chart = ChartBuilder::on(&canvas)
        .caption(title, ("sans-serif", 20))
        .margin(12)
        .margin_right(30)
        .x_label_area_size(44)
        .y_label_area_size(56)
        .build_cartesian_2d((left..right).log_scale(), (0.5..1.3 * top).log_scale().base(2.0))?;
    chart
        .configure_mesh()
        .max_light_lines(0)
        .label_style(("sans-serif", 15))
        .x_desc("mask density")
        .y_desc("times as fast as stock")
        .x_label_formatter(&|x| format!("{}", *x as f32))
        .y_label_formatter(&|ratio| format!("{ratio}x"))
        .draw()?;
    chart.draw_series(LineSeries::new([(left, 1.0), (right, 1.0)], BLACK))?;
    let style = RGBColor(0, 130, 200).filled().stroke_width(2);
    chart.draw_series(LineSeries::new(points, style).point_size(3))?;
    Ok(canvas.present()?)
}
