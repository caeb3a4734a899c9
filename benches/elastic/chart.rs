//! Demand, capacity and throughput over time, for each policy's first run.

use plotters::prelude::*;

use crate::report::ideal;
use crate::schedule::Run;

fn throughput(run: &Run) -> Vec<f64> {
    let mut rates = vec![0.0; run.seconds.len()];
    for stretch in &run.stretches {
        rates
            .iter_mut()
            .skip(stretch.from_second)
            .zip(&stretch.outcome.per_second)
            .for_each(|(rate, seen)| *rate = *seen);
    }
    rates
}

pub fn draw(runs: &[Run], path: &str) -> anyhow::Result<()> {
    let firsts =
        runs.iter().enumerate().filter(|(index, run)| !runs[..*index].iter().any(|it| it.policy == run.policy));
    let firsts: Vec<_> = firsts.map(|(_, run)| run).collect();
    let capacity = |run: &Run| run.seconds.iter().map(|second| second.capacity.as_f64()).collect();
    let of_each =
        |line: &dyn Fn(&Run) -> Vec<f64>| firsts.iter().map(|run| (run.policy.name(), line(run))).collect::<Vec<_>>();
    let mut sizes = of_each(&capacity);
    sizes.push(("demand (ideal)", ideal(&runs[0])));

    let page = SVGBackend::new(path, (1100, 700)).into_drawing_area();
    page.fill(&WHITE)?;
    for (area, (unit, lines)) in
        page.split_evenly((2, 1)).iter().zip([("ACU", sizes), ("transactions a second", of_each(&throughput))])
    {
        let top = lines.iter().flat_map(|(_, line)| line).copied().fold(1.0, f64::max) * 1.05;
        let mut builder = ChartBuilder::on(area);
        builder.margin(10).x_label_area_size(35).y_label_area_size(60);
        let mut chart = builder.build_cartesian_2d(0..runs[0].seconds.len(), 0.0..top)?;
        chart.configure_mesh().light_line_style(WHITE).x_desc("seconds").y_desc(unit).draw()?;
        for (index, (name, line)) in lines.into_iter().enumerate() {
            let style = Palette99::pick(index).stroke_width(2);
            let series = chart.draw_series(LineSeries::new(line.into_iter().enumerate(), style))?;
            series.label(name).legend(move |(x, y)| PathElement::new([(x, y), (x + 20, y)], style));
        }
        chart.configure_series_labels().position(SeriesLabelPosition::UpperRight).background_style(WHITE).draw()?;
    }
    Ok(page.present()?)
}
