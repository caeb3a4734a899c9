//! The pages' charts, as SVG.

use std::ops::Range;
use std::time::Duration;

use plotters::prelude::*;
use tidepool_model::HostId;

use super::Failure;
use crate::outcome::Slice;

const COLOURS: [RGBColor; 4] =
    [RGBColor(90, 90, 90), RGBColor(213, 94, 0), RGBColor(0, 114, 178), RGBColor(0, 158, 115)];
const BAND: RGBColor = RGBColor(207, 227, 240);
/// In a larger fleet, each row is the hottest of several hosts.
const MOST_ROWS: usize = 128;
/// The shades, each with the heat up to which it is used.
const SHADES: [(f64, &str, &str); 7] = [
    (-0.5, "#444444", "failed or absent"),
    (0.25, "#f4f8fb", "to 25%"),
    (0.5, "#cfe3f0", "to 50%"),
    (0.7, "#8fbfdf", "to 70%"),
    (0.85, "#f6dd8c", "to 85%"),
    (0.95, "#ee9b4a", "to 95%"),
    (f64::MAX, "#b2182b", "above"),
];

/// The unit that suits a time axis of this length, and its seconds.
fn time_unit(seconds: f64) -> (&'static str, f64) {
    let units = [("days", 86_400.0), ("hours", 3600.0), ("minutes", 60.0)];
    units.into_iter().find(|(_, unit)| seconds >= 3.0 * unit).unwrap_or(("seconds", 1.0))
}

/// Lines over the time from a start.
pub(super) fn lines(lines: &[(&str, Vec<(Duration, f64)>)], y_unit: &str, seconds: f64) -> Result<String, Failure> {
    let (x_unit, per_unit) = time_unit(seconds);
    let scaled = |line: &[(Duration, f64)]| line.iter().map(|(at, y)| (at.as_secs_f64() / per_unit, *y)).collect();
    let lines = lines.iter().map(|(name, line)| (*name, scaled(line))).collect();
    let label = &|x: &f64| ((x * 1000.0).round() / 1000.0).to_string();
    Chart { lines, band: Vec::new(), across: 0.0..seconds / per_unit, label, x_unit, y_unit }.draw()
}

pub(super) struct Chart<'a> {
    pub lines: Vec<(&'a str, Vec<(f64, f64)>)>,
    /// The outline of a shaded area.
    pub band: Vec<(f64, f64)>,
    pub across: Range<f64>,
    pub label: &'a dyn Fn(&f64) -> String,
    pub x_unit: &'a str,
    pub y_unit: &'a str,
}

impl Chart<'_> {
    pub fn draw(&self) -> Result<String, Failure> {
        let (mut svg, lines) = (String::new(), &self.lines);
        {
            let area = SVGBackend::with_string(&mut svg, (1000, 300)).into_drawing_area();
            // The room above is the legend's.
            let top =
                lines.iter().flat_map(|(_, line)| line).chain(&self.band).map(|(_, y)| *y).fold(1.0, f64::max) * 1.4;
            let mut builder = ChartBuilder::on(&area);
            builder.margin(10).margin_right(45).x_label_area_size(40).y_label_area_size(80);
            let mut chart = builder.build_cartesian_2d(self.across.clone(), 0.0..top)?;
            let mut mesh = chart.configure_mesh();
            mesh.light_line_style(WHITE).bold_line_style(RGBColor(230, 230, 230)).label_style(("sans-serif", 15));
            mesh.x_labels(8).x_label_formatter(self.label).x_desc(self.x_unit);
            mesh.y_labels(6).y_label_formatter(&|value| value.to_string()).y_desc(self.y_unit).draw()?;
            chart.draw_series((!self.band.is_empty()).then(|| Polygon::new(self.band.clone(), BAND)))?;
            for ((name, line), colour) in lines.iter().zip(&COLOURS[COLOURS.len().saturating_sub(lines.len()).min(1)..])
            {
                let style = colour.stroke_width(2);
                let series = chart.draw_series(LineSeries::new(line.iter().copied(), style))?;
                series.label(*name).legend(move |(x, y)| PathElement::new([(x, y), (x + 20, y)], style));
            }
            let mut legend = chart.configure_series_labels();
            legend
                .position(SeriesLabelPosition::UpperLeft)
                .label_font(("sans-serif", 15))
                .margin(4)
                .background_style(WHITE);
            legend.draw()?;
            area.present()?;
        }
        Ok(svg)
    }
}

pub(super) struct HeatMap {
    pub columns: usize,
    pub rows: Vec<Row>,
    pub shades: Vec<(&'static str, &'static str)>,
    pub ticks: Vec<String>,
}

pub(super) struct Row {
    pub name: String,
    /// The first column, the width and the colour of each stretch.
    pub stretches: Vec<(usize, usize, &'static str)>,
}

pub(super) fn heat_map(slices: &[Slice], hosts: &[HostId], seconds: f64) -> HeatMap {
    let per_row = hosts.len().div_ceil(MOST_ROWS);
    let row = |(row, hosts): (usize, &[HostId])| {
        let mut stretches: Vec<(usize, usize, &str)> = Vec::new();
        for (column, slice) in slices.iter().enumerate() {
            let heat = slice.heats.iter().skip(row * per_row).take(hosts.len()).copied().fold(f64::MIN, f64::max);
            let colour = SHADES.iter().find(|(up_to, ..)| heat <= *up_to).map_or("", |(_, colour, _)| colour);
            match stretches.last_mut() {
                Some((_, width, last)) if *last == colour => *width += 1,
                _ => stretches.push((column, 1, colour)),
            }
        }
        let more = if hosts.len() > 1 { format!(" +{}", hosts.len() - 1) } else { String::new() };
        Row { name: format!("{}{more}", hosts[0]), stretches }
    };
    let (unit, per_unit) = time_unit(seconds);
    HeatMap {
        columns: slices.len(),
        rows: hosts.chunks(per_row).enumerate().map(row).collect(),
        shades: SHADES.iter().map(|(_, colour, meaning)| (*colour, *meaning)).collect(),
        ticks: (0..=4).map(|quarter| format!("{:.1} {unit}", seconds / per_unit * f64::from(quarter) / 4.0)).collect(),
    }
}
