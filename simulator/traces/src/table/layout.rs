//! Finds a table's header, and what its columns mean.

use tidepool_model::Bytes;

use super::numbers::{Decimal, has_no_value};
use super::rows::{Next, Rows};
use crate::error::{Problem, quoted};
use crate::units::{DISK, MEMORY, Measure, NETWORK};
use crate::{DateOrder, Options, Unit, times};

/// Tabs and spaces come last, since they also pad the others.
const SEPARATORS: [u8; 5] = [b';', b',', b'|', b'\t', b' '];
const MOST_TITLE_LINES: usize = 50;
const TIME: [&str; 8] = ["time", "timestamp", "timestampms", "datetime", "date", "times", "timeutc", "timestamputc"];
const VALUE: [&str; 8] = ["value", "percent", "cpu", "cpupercent", "cpuusage", "cpuutilization", "average", "maximum"];
const NO_HEADER: &str = "no header was found; the plain format has the columns time, instance, and either acu or \
                         cpu_cores and memory_gib, and bare percentages need --size and --step";

const NO_TIMES: &str = "the values have no times; give the time between two with --step, or else the header time,value";
const DIGITS_OF_A_TIME: usize = 9;

pub(super) struct Layout<'a> {
    pub rows: Rows<'a>,
    /// As `plain` spells them. Empty if the table has no header.
    pub names: Vec<String>,
    pub width: usize,
    /// Without it, the values are a step apart.
    pub time: Option<usize>,
    pub instance: Option<usize>,
    pub amounts: Vec<(usize, Measure)>,
    pub min: Option<usize>,
    pub max: Option<usize>,
    pub provisioned: Option<Provisioned>,
    /// The columns beside a bare value, which might have been meant to count.
    pub unread: Vec<String>,
}

/// The columns that only Bitbrains and Materna files have.
#[derive(Clone, Copy)]
pub(super) struct Provisioned {
    pub cores: usize,
    pub cpu_percent: usize,
    pub memory_kib: usize,
}

/// Without case, spaces and punctuation.
pub(super) fn plain(name: &str) -> String {
    name.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

fn cells(line: &str, separator: u8) -> Vec<String> {
    let mut found = Vec::new();
    let first = |cells: &[&str]| {
        found = cells.iter().map(|cell| (*cell).to_owned()).collect();
        Ok(Next::Stop)
    };
    Rows { text: line, start: 0, separator }.each(first).ok();
    found
}

fn is_value(cell: &str) -> bool {
    Decimal::Point.number(cell).or(Decimal::Comma.number(cell)).is_some()
}

fn is_time(cell: &str) -> bool {
    let orders = [DateOrder::DayFirst, DateOrder::MonthFirst];
    is_value(cell) || orders.into_iter().any(|order| times::from_text(cell, Some(order)).is_some())
}

impl<'a> Layout<'a> {
    pub fn find(text: &'a str, options: &Options) -> Result<Self, Problem> {
        let mut end = 0;
        let lines = text.split_inclusive(['\n', '\r']).map(|line| {
            end += line.len();
            (end - line.len(), end, line.trim_end_matches(['\n', '\r']))
        });
        let lines: Vec<_> = lines.filter(|(.., line)| !line.trim().is_empty()).take(MOST_TITLE_LINES + 1).collect();
        // A title may look like half of a header, so a fault counts only if nothing better follows.
        let mut fault = None;
        for &(start, end, line) in &lines {
            for separator in SEPARATORS {
                let names: Vec<_> = cells(line, separator).iter().map(|cell| plain(cell)).collect();
                if names.len() > 1 && names.iter().any(|name| TIME.contains(&name.as_str())) {
                    match Self::headed(Rows { text, start: end, separator }, names, options) {
                        Ok(layout) => return Ok(layout),
                        Err(cause) if separator != b' ' => fault = fault.or(Some(Problem::new(cause).at(text, start))),
                        Err(_) => {}
                    }
                }
            }
        }
        fault.map_or(Ok(()), Err)?;
        for &(start, _, line) in &lines {
            if let Some(layout) = Self::bare(text, start, line, options) {
                return layout.map_err(|cause| Problem::new(cause).at(text, start));
            }
        }
        Err(lines.first().map_or(Problem::new("it is empty"), |(start, ..)| Problem::new(NO_HEADER).at(text, *start)))
    }

    fn of(rows: Rows<'a>, width: usize, time: Option<usize>) -> Self {
        let (names, amounts, unread) = (Vec::new(), Vec::new(), Vec::new());
        Self { rows, names, width, time, instance: None, amounts, min: None, max: None, provisioned: None, unread }
    }

    /// A table with no header, if this is its first row: values alone, or a time and a value.
    fn bare(text: &'a str, start: usize, line: &str, options: &Options) -> Option<Result<Self, String>> {
        // A first value that is missing or mistyped must not pass for a title, nor a time and a value for one number.
        let is_lone_value = |cell: &str| {
            let digits = cell.bytes().take_while(u8::is_ascii_digit).count();
            let is_flawed = options.step.is_some() && (has_no_value(cell) || (digits > 0 && cell.len() <= 6));
            (is_value(cell) && digits < DIGITS_OF_A_TIME) || is_flawed
        };
        let alone = match cells(line, b';').as_slice() {
            [only, rest @ ..] => is_lone_value(only) && rest.iter().all(String::is_empty),
            [] => false,
        };
        let timed = SEPARATORS.into_iter().find(|separator| {
            matches!(cells(line, *separator).as_slice(), [time, value] if is_time(time) && (is_value(value) || has_no_value(value)))
        });
        let layout = match (timed, options.step) {
            (_, Some(_)) if alone => Self::of(Rows { text, start, separator: b';' }, 1, None),
            (_, None) if alone => {
                return Some(Err(NO_TIMES.into()));
            }
            (Some(separator), _) => Self::of(Rows { text, start, separator }, 2, Some(0)),
            _ => return None,
        };
        Some(Measure::given(options).map(|measure| Self { amounts: vec![(layout.width - 1, measure)], ..layout }))
    }

    fn headed(rows: Rows<'a>, names: Vec<String>, options: &Options) -> Result<Self, String> {
        let find = |name: &str| {
            let mut found = (0..names.len()).filter(|&column| names[column] == name);
            let first = found.next();
            found.next().map_or(Ok(first), |_| Err(format!("two columns are named {}", quoted(name))))
        };
        let first_of = |known: &[&str]| known.iter().find_map(|name| find(name).transpose()).transpose();
        let needed = |name: &str| find(&plain(name))?.ok_or_else(|| format!("the column {name} is missing"));
        let width = names.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1);
        let mut layout = Self::of(rows, width, first_of(&TIME)?);
        if find("date")?.is_some() && find("time")?.is_some() {
            return Err("the date and the time are in two columns; join them in one".into());
        }
        (layout.instance, layout.min, layout.max) = (find("instance")?, find("minacu")?, find("maxacu")?);
        let (kib, mib, gib) = (Bytes(1024), Bytes::mib(1), Bytes::gib(1));
        let mut optional = vec![("networkmibs", NETWORK, mib), ("diskmibs", DISK, mib)];
        if find("memoryusagekb")?.is_some() || find("cpucapacityprovisionedmhz")?.is_some() {
            layout.provisioned = Some(Provisioned {
                cores: needed("CPU cores")?,
                cpu_percent: needed("CPU usage [%]")?,
                memory_kib: needed("Memory capacity provisioned [KB]")?,
            });
            layout.amounts.push((needed("Memory usage [KB]")?, Measure::of_bytes(MEMORY, kib, options)));
            optional.extend([("networkreceivedthroughputkbs", NETWORK, kib), ("diskreadthroughputkbs", DISK, kib)]);
            optional.extend([("networktransmittedthroughputkbs", NETWORK, kib), ("diskwritethroughputkbs", DISK, kib)]);
        } else if find("cpucores")?.or(find("memorygib")?).is_some() {
            if find("acu")?.is_some() {
                return Err("it has both acu and the use of resources; keep one of them".into());
            }
            layout.amounts.push((needed("cpu_cores")?, Measure::of(Unit::Cores, options)?));
            layout.amounts.push((needed("memory_gib")?, Measure::of_bytes(MEMORY, gib, options)));
        } else if let Some(column) = find("acu")? {
            layout.amounts.push((column, Measure::of(Unit::Acu, options)?));
        } else {
            let others: Vec<_> = layout.unused(&names).collect();
            let column = first_of(&VALUE)?.or(others.first().copied().filter(|_| others.len() == 1));
            let unknown = "no column holds the demand; name it acu, or cpu_cores and memory_gib, or value";
            layout.amounts.push((column.ok_or(unknown)?, Measure::given(options)?));
            layout.unread = layout.unused(&names).map(|column| names[column].clone()).collect();
            return Ok(Self { names, ..layout });
        }
        for (name, resource, unit) in optional {
            layout.amounts.extend(find(name)?.map(|column| (column, Measure::of_bytes(resource, unit, options))));
        }
        // Under another name the instances would be read as one.
        if layout.instance.is_none() && layout.provisioned.is_none() && layout.unused(&names).next().is_some() {
            return Err("the column instance is missing".into());
        }
        Ok(Self { names, ..layout })
    }

    fn unused(&self, names: &[String]) -> impl Iterator<Item = usize> {
        let used: Vec<_> = self.numeric().chain(self.time).chain(self.instance).collect();
        (0..names.len()).filter(move |column| !names[*column].is_empty() && !used.contains(column))
    }

    pub fn numeric(&self) -> impl Iterator<Item = usize> {
        let provisioned = self.provisioned.into_iter().flat_map(|it| [it.cores, it.cpu_percent, it.memory_kib]);
        self.amounts.iter().map(|(column, _)| *column).chain(self.min).chain(self.max).chain(provisioned)
    }

    /// Whether a row is a comment, or the header again, as in files that were joined.
    pub fn is_aside(&self, cells: &[&str]) -> bool {
        let first = self.time.unwrap_or(0);
        let is_comment =
            cells[0].starts_with('#') && !has_no_value(cells[0]) && (first == 0 || cells.len() < self.width);
        let is_header = |name: &String| {
            cells.get(first).is_some_and(|cell| !cell.starts_with(|c: char| c.is_ascii_digit()) && plain(cell) == *name)
        };
        is_comment || self.names.get(first).is_some_and(is_header)
    }
}
