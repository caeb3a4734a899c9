use std::fmt;

/// Names the file, the line where there is one, and the cause.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub struct TraceError {
    file: String,
    problem: Problem,
}

impl fmt::Display for TraceError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let line = self.problem.line.map(|line| format!(", line {line}")).unwrap_or_default();
        write!(f, "{}{line}: {}", self.file.replace(char::is_control, "?"), self.problem.cause)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Problem {
    pub line: Option<usize>,
    pub cause: String,
}

impl Problem {
    pub fn new(cause: impl fmt::Display) -> Self {
        Self { line: None, cause: cause.to_string() }
    }

    /// On the line that begins at or holds this offset. Lines are counted only when something is wrong.
    pub fn at(self, text: &str, offset: usize) -> Self {
        let bytes = text.as_bytes();
        let start = offset + bytes[offset..].iter().take_while(|byte| matches!(byte, b'\r' | b'\n')).count();
        let ends =
            (0..start).filter(|&at| bytes[at] == b'\n' || (bytes[at] == b'\r' && bytes.get(at + 1) != Some(&b'\n')));
        Self { line: Some(ends.count() + 1), ..self }
    }

    pub fn in_file(self, file: &str) -> TraceError {
        TraceError { file: file.to_owned(), problem: self }
    }
}

/// A piece of someone's file, short and harmless enough for a message.
pub(crate) fn quoted(text: &str) -> String {
    match text.char_indices().nth(60) {
        Some((end, _)) => format!("{:?}...", &text[..end]),
        None => format!("{text:?}"),
    }
}
