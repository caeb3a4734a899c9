//! Settles how a table writes its numbers and dates, from the cells that can be read in only one way.

use super::layout::Layout;
use super::numbers::Decimal;
use super::rows::Next;
use crate::error::{Problem, quoted};
use crate::{DateOrder, Options, times};

pub(super) fn decimal(layout: &Layout<'_>, options: &Options) -> Result<Decimal, Problem> {
    let rows = layout.rows;
    let may_have_commas = rows.text[rows.start..].contains(if rows.separator == b',' { '"' } else { ',' });
    if let Some(known) = options.decimal.or((!may_have_commas).then_some(Decimal::Point)) {
        return Ok(known);
    }
    let (columns, mut shown): (Vec<_>, _) = (layout.numeric().collect(), None);
    rows.each(|cells| {
        shown = columns.iter().find_map(|column| Decimal::shown_by(cells.get(*column)?));
        Ok(if shown.is_some() { Next::Stop } else { Next::Row })
    })?;
    // Spreadsheets separate cells with semicolons where the comma is the decimal mark.
    if let Some(known) = shown.or((rows.separator == b';' && layout.width > 1).then_some(Decimal::Comma)) {
        return Ok(known);
    }
    let is_doubtful = |cell: &&&str| cell.contains(',') && Decimal::Comma.number(cell).is_some();
    rows.each(|cells| match columns.iter().filter_map(|column| cells.get(*column)).find(is_doubtful) {
        Some(cell) => Err(format!("in {} the comma may mark decimals or thousands; give --decimal", quoted(cell))),
        None => Ok(Next::Row),
    })?;
    Ok(Decimal::Point)
}

/// `None` if no date of the table shows it.
pub(super) fn date_order(layout: &Layout<'_>, column: usize) -> Result<Option<DateOrder>, Problem> {
    let mut shown = None;
    layout.rows.each(|cells| {
        let reads = |order| cells.get(column).and_then(|cell| times::from_text(cell, Some(order))).is_some();
        shown = match (reads(DateOrder::DayFirst), reads(DateOrder::MonthFirst)) {
            (true, false) => Some(DateOrder::DayFirst),
            (false, true) => Some(DateOrder::MonthFirst),
            _ => return Ok(Next::Row),
        };
        Ok(Next::Stop)
    })?;
    Ok(shown)
}
