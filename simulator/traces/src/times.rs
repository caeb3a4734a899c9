//! Dates and times, in the spellings that monitors and spreadsheets write. A time without a zone is UTC.

use jiff::civil::{Date, Time};
use jiff::fmt::strtime::BrokenDownTime;
use jiff::tz::Offset;

use crate::error::quoted;

const YEAR_FIRST: [&str; 10] = [
    "%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d.%m.%Y", "%d %B %Y", "%d %b %Y", "%d-%b-%Y", "%B %d %Y", "%b %d %Y",
    "%Y%m%d",
];
const SHORT_YEAR: [&str; 3] = ["%d.%m.%y", "%d-%b-%y", "%d %b %y"];
const DAY_FIRST: [&str; 3] = ["%d/%m/%Y", "%d-%m-%Y", "%d/%m/%y"];
const MONTH_FIRST: [&str; 3] = ["%m/%d/%Y", "%m-%d-%Y", "%m/%d/%y"];
const CLOCKS: [&str; 8] =
    ["%I:%M:%S%.f %p", "%I:%M %p", "%H:%M:%S%.f", "%H:%M", "%H.%M.%S", "%H%M%S%.f", "%H%M", "%I %p"];
const ZONES: [&str; 3] = ["%:z", "%z", "%:::z"];
const WEEKDAYS: [&str; 2] = ["%A ", "%a "];
const YEARS: std::ops::RangeInclusive<i16> = 1900..=2200;

/// How to read 01/02/2026.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DateOrder {
    DayFirst,
    MonthFirst,
}

impl std::str::FromStr for DateOrder {
    type Err = &'static str;
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text {
            "day-first" => Ok(Self::DayFirst),
            "month-first" => Ok(Self::MonthFirst),
            _ => Err("it must be day-first or month-first"),
        }
    }
}

/// In seconds. A number too large to be seconds since 1970 is milliseconds, microseconds or nanoseconds.
pub(crate) fn from_number(number: f64) -> Result<f64, String> {
    let seconds = [1.0, 1e3, 1e6, 1e9].into_iter().map(|per_second| number / per_second).find(|it| *it < 1e10);
    seconds.filter(|it| *it >= 0.0).ok_or_else(|| format!("{number} is not a time"))
}

pub(crate) fn not_a_time(text: &str) -> String {
    format!("{} is not a time; write it like 2026-01-31T09:00:00Z, or as seconds", quoted(text))
}

/// In seconds since 1970. Without an order, only spellings that need none are read.
pub(crate) fn from_text(text: &str, order: Option<DateOrder>) -> Option<f64> {
    let moment = text.parse().ok().or_else(|| spelled(text, order))?;
    YEARS.contains(&Offset::UTC.to_datetime(moment).year()).then(|| moment.as_duration().as_secs_f64())
}

fn spelled(text: &str, order: Option<DateOrder>) -> Option<jiff::Timestamp> {
    let text = text.to_ascii_uppercase().replace(", ", " ").replace(['\u{a0}', '\u{202f}'], " ").replace(',', ".");
    let text = WEEKDAYS.iter().find_map(|format| prefix(format, &text)).map_or(text.as_str(), |(_, rest)| rest);
    let ordered: &[&str] = match order {
        Some(DateOrder::DayFirst) => &DAY_FIRST,
        Some(DateOrder::MonthFirst) => &MONTH_FIRST,
        None => &[],
    };
    YEAR_FIRST.iter().chain(ordered).chain(&SHORT_YEAR).find_map(|format| {
        let (fields, rest) = prefix(format, text)?;
        let date = fields.to_date().ok().filter(|date| YEARS.contains(&date.year()))?;
        on_day(date, rest)
    })
}

fn on_day(date: Date, rest: &str) -> Option<jiff::Timestamp> {
    if rest.is_empty() {
        return Offset::UTC.to_timestamp(date.to_datetime(Time::midnight())).ok();
    }
    let rest = rest.strip_prefix(['T', ' ', '_'])?.trim_start();
    CLOCKS.iter().find_map(|format| {
        let (fields, zone) = prefix(format, rest)?;
        offset(zone.trim())?.to_timestamp(date.to_datetime(fields.to_time().ok()?)).ok()
    })
}

fn offset(zone: &str) -> Option<Offset> {
    match zone.trim_start_matches("UTC").trim_start_matches("GMT").trim_end_matches("UTC").trim() {
        "" | "Z" => Some(Offset::UTC),
        zone => ZONES.iter().find_map(|format| BrokenDownTime::parse(format, zone).ok()?.offset()),
    }
}

fn prefix<'a>(format: &str, text: &'a str) -> Option<(BrokenDownTime, &'a str)> {
    let (fields, length) = BrokenDownTime::parse_prefix(format, text).ok()?;
    Some((fields, text.get(length..)?))
}
