//! Numbers with a decimal point or a decimal comma, and with their thousands marked or not.

use crate::error::quoted;

const NO_VALUE: [&str; 8] = ["", "-", "na", "n/a", "#n/a", "nan", "null", "none"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Decimal {
    Point,
    Comma,
}

impl std::str::FromStr for Decimal {
    type Err = &'static str;
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text {
            "point" => Ok(Self::Point),
            "comma" => Ok(Self::Comma),
            _ => Err("it must be point or comma"),
        }
    }
}

impl Decimal {
    /// NaN for a cell that has no value.
    pub(super) fn amount(self, cell: &str) -> Result<f64, String> {
        match self.number(cell) {
            Some(number) if number < 0.0 => Err(format!("{} is negative", quoted(cell))),
            Some(number) => Ok(number),
            None if has_no_value(cell) => Ok(f64::NAN),
            None if self == Self::Comma => Err(format!("{} is not a number with a decimal comma", quoted(cell))),
            None => Err(format!("{} is not a number", quoted(cell))),
        }
    }

    pub(super) fn number(self, cell: &str) -> Option<f64> {
        let plain = if self == Self::Point { cell.parse().ok() } else { None };
        plain.or_else(|| self.dressed(cell)).filter(|number: &f64| number.is_finite())
    }

    fn dressed(self, cell: &str) -> Option<f64> {
        let (mark, thousands) = if self == Self::Point { ('.', ',') } else { (',', '.') };
        let cell = cell.strip_suffix('%').unwrap_or(cell).trim_end();
        let (whole, fraction) = cell.split_once(mark).map_or((cell, None), |(whole, rest)| (whole, Some(rest)));
        let mut groups = whole.split([thousands, ' ', '\'', '\u{2019}', '\u{a0}', '\u{202f}']);
        let mut digits = groups.next()?.to_owned();
        let may_group = (1..=3).contains(&digits.len()) && !digits.starts_with('0');
        for group in groups {
            (may_group && group.len() == 3 && group.bytes().all(|byte| byte.is_ascii_digit())).then_some(())?;
            digits += group;
        }
        fraction.inspect(|fraction| digits.extend([".", fraction]));
        digits.parse().ok()
    }

    /// The only convention under which this cell is a number, if there is just one.
    pub(super) fn shown_by(cell: &str) -> Option<Self> {
        match (Self::Point.number(cell), Self::Comma.number(cell)) {
            (Some(_), None) => Some(Self::Point),
            (None, Some(_)) => Some(Self::Comma),
            _ => None,
        }
    }
}

pub(super) fn has_no_value(cell: &str) -> bool {
    NO_VALUE.iter().any(|word| word.eq_ignore_ascii_case(cell))
}
