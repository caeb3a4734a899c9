//! The rows of a table, without the blank ones.

use csv::StringRecord;

use crate::error::Problem;

#[derive(Clone, Copy)]
pub(super) struct Rows<'a> {
    pub text: &'a str,
    /// The offset of the first.
    pub start: usize,
    pub separator: u8,
}

pub(super) enum Next {
    Row,
    Stop,
}

impl Rows<'_> {
    /// Shows `visit` each row's cells, trimmed. A refusal is given the row's line.
    pub fn each(self, mut visit: impl FnMut(&[&str]) -> Result<Next, String>) -> Result<(), Problem> {
        let mut reader = csv::ReaderBuilder::new()
            .delimiter(self.separator)
            .has_headers(false)
            .flexible(true)
            .from_reader(&self.text.as_bytes()[self.start..]);
        let (mut record, mut spare) = (StringRecord::new(), Vec::new());
        loop {
            let offset = self.start + usize::try_from(reader.position().byte()).unwrap_or_default();
            let here = |cause: String| Problem::new(cause).at(self.text, offset);
            if !reader.read_record(&mut record).map_err(|error| here(error.to_string()))? {
                return Ok(());
            }
            let mut cells = reused(spare);
            cells.extend(record.iter().map(unpadded).filter(|cell| self.separator != b' ' || !cell.is_empty()));
            if cells.iter().any(|cell| !cell.is_empty()) && matches!(visit(&cells).map_err(here)?, Next::Stop) {
                return Ok(());
            }
            spare = reused(cells);
        }
    }
}

/// A quote that follows a space is not the reader's to remove.
fn unpadded(cell: &str) -> &str {
    let trimmed = cell.trim();
    let quoted = trimmed.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
    quoted.filter(|_| !cell.starts_with('"')).unwrap_or(trimmed)
}

/// The same allocation, for the cells of another row.
fn reused<'a>(mut cells: Vec<&str>) -> Vec<&'a str> {
    cells.clear();
    cells.into_iter().map(|_| "").collect()
}
