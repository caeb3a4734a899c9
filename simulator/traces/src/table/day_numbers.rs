//! Numbers that were read as seconds, and that the whole column shows to be dates.

use crate::assemble::Piece;
use crate::error::Problem;
use crate::times;

/// 1970 and 2100, as a spreadsheet counts days.
const SPREADSHEET_DAYS: std::ops::Range<f64> = 25_569.0..73_051.0;

pub(super) fn convert(pieces: &mut [Piece]) -> Result<(), Problem> {
    let all = || pieces.iter().flat_map(|piece| &piece.series.samples).map(|sample| sample.at);
    let to_seconds: fn(f64) -> Option<f64> = if all().all(|at| compact_date(at).is_some()) {
        compact_date
    } else if all().all(|at| SPREADSHEET_DAYS.contains(&at)) {
        let mut times: Vec<_> = all().collect();
        times.sort_by(f64::total_cmp);
        times.dedup();
        let lone = if times.iter().any(|at| at.fract() != 0.0) { 0.0 } else { f64::MAX };
        match times.windows(2).map(|pair| pair[1] - pair[0]).reduce(f64::min).unwrap_or(lone) {
            1.0 => return Err(Problem::new("the times may be seconds or a spreadsheet's days; write them as dates")),
            ..1.0 => |days| Some(((days - SPREADSHEET_DAYS.start) * 86_400.0).round()),
            _ => return Ok(()),
        }
    } else {
        return Ok(());
    };
    for sample in pieces.iter_mut().flat_map(|piece| &mut piece.series.samples) {
        sample.at = to_seconds(sample.at).unwrap_or(sample.at);
    }
    Ok(())
}

/// Such as 20260131.
fn compact_date(number: f64) -> Option<f64> {
    (1e7..1e8).contains(&number).then(|| times::from_text(&number.to_string(), None)).flatten()
}
