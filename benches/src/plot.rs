//! One bar for each row: Keel's time over the best peer's, with the target marked.

use crate::results::Results;
use anyhow::Result;
use plotters::prelude::*;
use std::path::Path;

const MET: RGBColor = RGBColor(0x2b, 0x6c, 0xb0);
const MISSED: RGBColor = RGBColor(0xdd, 0x6b, 0x20);

pub fn draw(results: &Results, path: &Path) -> Result<()> {
    let bars: Vec<_> =
        results.lines.iter().rev().filter_map(|it| Some((&it.row, it.ratio()?))).collect();
    let widest = bars.iter().map(|&(_, ratio)| ratio).fold(1.1, f64::max) * 1.05;
    let area = SVGBackend::new(path, (760, 80 + 26 * bars.len() as u32)).into_drawing_area();
    area.fill(&WHITE)?;
    let mut chart = ChartBuilder::on(&area)
        .margin(15)
        .x_label_area_size(45)
        .y_label_area_size(230)
        .build_cartesian_2d(0.0..widest, -0.5..bars.len() as f64 - 0.5)?;
    let label = |at: &f64| {
        let bar = bars.get(at.round() as usize).filter(|_| (at - at.round()).abs() < 0.01);
        bar.map_or(String::new(), |(row, _)| row.label.clone())
    };
    chart
        .configure_mesh()
        .disable_y_mesh()
        .max_light_lines(0)
        .y_labels(bars.len() + 1)
        .y_label_formatter(&label)
        .label_style(("sans-serif", 16))
        .x_desc("Keel's time over the best peer's; a black mark is the target")
        .draw()?;
    for (at, &(row, ratio)) in (0..).map(f64::from).zip(&bars) {
        let colour = if ratio <= row.target { MET } else { MISSED };
        chart
            .draw_series([Rectangle::new([(0.0, at - 0.3), (ratio, at + 0.3)], colour.filled())])?;
        let mark = [(row.target, at - 0.4), (row.target, at + 0.4)];
        chart.draw_series([PathElement::new(mark, BLACK.stroke_width(2))])?;
    }
    Ok(area.present()?)
}
