//! Tables: the plain format, Bitbrains and Materna files, and bare values.

mod day_numbers;
mod layout;
mod numbers;
mod rows;
mod spelling;

use std::cell::OnceCell;
use std::collections::{HashMap, HashSet};

pub use numbers::Decimal;
use tidepool_model::Acu;

use self::layout::{Layout, Provisioned};
use self::rows::Next;
use crate::assemble::{Assembly, MOST_SAMPLES, MOST_SERIES, Piece, check_name, larger, too_many};
use crate::error::{Problem, quoted};
use crate::units::{CPU, checked, narrow};
use crate::{DateOrder, Options, Sample, Series, Unit, times};

const LONGEST_LINE: usize = 64 * 1024;
/// The largest maximum that is taken from what a VM was given.
const LARGEST_PROVISIONED: f32 = 128.0;

pub(crate) fn read(text: &str, options: &Options, assembly: &mut Assembly) -> Result<Vec<Piece>, Problem> {
    // Every stretch of this length has a line's end in it, unless some line is about as long or longer.
    let unbroken = |stretch: &[u8]| !stretch.iter().any(|byte| matches!(byte, b'\n' | b'\r'));
    if let Some(stretch) = text.as_bytes().chunks_exact(LONGEST_LINE).position(unbroken) {
        return Err(Problem::new("the line is past the limit of 64 KiB").at(text, stretch * LONGEST_LINE));
    }
    let layout = Layout::find(text, options)?;
    if layout.amounts.iter().any(|(_, measure)| measure.unit == Unit::CpuSeconds) {
        return Err(Problem::new("counters are read only from Prometheus JSON"));
    }
    let mut table = Table {
        decimal: spelling::decimal(&layout, options)?,
        layout: &layout,
        options,
        date_order: OnceCell::new(),
        pieces: Vec::new(),
        by_name: HashMap::new(),
        rows: 0,
    };
    layout.rows.each(|cells| if layout.is_aside(cells) { Ok(()) } else { table.take(cells) }.map(|()| Next::Row))?;
    let mut pieces = table.pieces;
    if layout.time.is_some() {
        day_numbers::convert(&mut pieces)?;
    }
    if let Some(column) = layout.unread.first().filter(|_| layout.instance.is_none()) {
        let samples = pieces.iter().flat_map(|piece| &piece.series.samples);
        if samples.clone().map(|sample| sample.at.to_bits()).collect::<HashSet<_>>().len() * 4 < samples.count() * 3 {
            let cause =
                format!("many rows share a time; if {} tells instances apart, name it instance", quoted(column));
            return Err(Problem::new(cause));
        }
    }
    layout.unread.iter().for_each(|column| assembly.skip(format!("the column {}", quoted(column))));
    Ok(pieces)
}

struct Table<'a> {
    layout: &'a Layout<'a>,
    options: &'a Options,
    decimal: Decimal,
    date_order: OnceCell<Option<DateOrder>>,
    pieces: Vec<Piece>,
    by_name: HashMap<String, usize>,
    rows: usize,
}

impl Table<'_> {
    fn take(&mut self, cells: &[&str]) -> Result<(), String> {
        let layout = self.layout;
        if cells.len() < layout.width || cells[layout.width..].iter().any(|cell| !cell.is_empty()) {
            return Err(format!("the row has {} cells, where {} are expected", cells.len(), layout.width));
        }
        if self.rows == MOST_SAMPLES {
            return Err(too_many(MOST_SAMPLES, "samples"));
        }
        let at = match layout.time {
            Some(column) => self.time(cells[column])?,
            None => self.options.step.unwrap_or_default().as_secs_f64() * self.rows as f64,
        };
        self.rows += 1;
        let (decimal, options) = (self.decimal, self.options);
        let piece = self.piece(layout.instance.map(|column| cells[column]))?;
        let mut used = [f32::NAN; 4];
        for (column, measure) in &layout.amounts {
            let acu = measure.acu(decimal.amount(cells[*column])?)?;
            piece.empty_values += usize::from(acu.is_nan());
            let sum = &mut used[measure.resource];
            *sum = (*sum + acu).max(*sum).max(acu);
        }
        if let Some(Provisioned { cores, cpu_percent, memory_kib }) = layout.provisioned {
            let given = decimal.amount(cells[cores])? / options.acu.cpu;
            used[CPU] = checked(given * decimal.amount(cells[cpu_percent])? / 100.0)?;
            piece.empty_values += usize::from(used[CPU].is_nan());
            let memory = decimal.amount(cells[memory_kib])? * 1024.0 / options.acu.memory.as_f64();
            piece.series.max =
                larger(piece.series.max, Some(narrow(given.max(memory).max(0.0)).min(LARGEST_PROVISIONED)));
        }
        for (column, limit) in [(layout.min, &mut piece.series.min), (layout.max, &mut piece.series.max)] {
            let Some(column) = column else { continue };
            match decimal.amount(cells[column])? {
                acu if acu > Acu::LARGEST.as_f64() => {
                    return Err(format!("{acu} ACU is above the largest instance, 256"));
                }
                acu => *limit = larger(*limit, (!acu.is_nan()).then(|| narrow(acu))),
            }
        }
        if used.iter().any(|acu| !acu.is_nan()) {
            piece.series.samples.push(Sample { at, used });
        }
        Ok(())
    }

    fn piece(&mut self, name: Option<&str>) -> Result<&mut Piece, String> {
        let known = name.map_or(self.pieces.first().map(|_| 0), |name| self.by_name.get(name).copied());
        if let Some(index) = known {
            return Ok(&mut self.pieces[index]);
        }
        name.map_or(Ok(()), check_name)?;
        if self.pieces.len() == MOST_SERIES {
            return Err(too_many(MOST_SERIES, "series"));
        }
        let (name, index) = (name.unwrap_or_default().to_owned(), self.pieces.len());
        self.by_name.insert(name.clone(), index);
        self.pieces.push(Piece { series: Series { name, ..Series::default() }, ..Piece::default() });
        self.layout.amounts.iter().for_each(|(_, measure)| measure.describe(&mut self.pieces[index]));
        Ok(&mut self.pieces[index])
    }

    fn time(&self, cell: &str) -> Result<f64, String> {
        if let Some(number) = self.decimal.number(cell).or_else(|| cell.parse().ok()) {
            // 20260131090000 and 202601310900 would be milliseconds of years far off.
            let compact = || times::from_text(&format!("{} {}", cell.get(..8)?, cell.get(8..)?), None);
            return matches!(cell.len(), 12 | 14)
                .then(compact)
                .flatten()
                .map_or_else(|| times::from_number(number), Ok);
        }
        if let Some(at) = times::from_text(cell, self.options.dates) {
            return Ok(at);
        }
        let read_as = |order| times::from_text(cell, Some(order));
        let (day_first, month_first) = (read_as(DateOrder::DayFirst), read_as(DateOrder::MonthFirst));
        if day_first.or(month_first).is_none() || self.options.dates.is_some() {
            return Err(times::not_a_time(cell));
        }
        match self.date_order.get_or_init(|| spelling::date_order(self.layout, self.layout.time?).ok()?) {
            Some(order) => read_as(*order)
                .ok_or_else(|| format!("{} has its day and month in another order than the other dates", quoted(cell))),
            None => day_first.filter(|_| day_first == month_first).ok_or_else(|| {
                format!(
                    "in {} the day or the month may come first; give --dates day-first or month-first",
                    quoted(cell)
                )
            }),
        }
    }
}
