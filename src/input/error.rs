use std::io;

pub(super) type Result<T, E = InputError> = std::result::Result<T, E>;

/// Why input was refused, and where.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{}{cause}", self.place())]
pub struct InputError {
    pub file: Option<String>,
    /// Counted from 1.
    pub line: Option<u64>,
    /// The row or event, where a line does not say enough.
    pub item: Option<String>,
    pub cause: String,
}

impl InputError {
    pub fn new(cause: impl Into<String>) -> Self {
        Self { file: None, line: None, item: None, cause: cause.into() }
    }

    /// Keeps a file that is already known, which is then one part of a folder.
    pub fn in_file(self, file: &str) -> Self {
        Self { file: self.file.or_else(|| Some(file.to_owned())), ..self }
    }

    /// Keeps a line that is already known, since that one is nearer to the cause.
    pub fn at_line(self, line: impl Into<Option<u64>>) -> Self {
        Self { line: self.line.or(line.into()), ..self }
    }

    pub fn at_item(self, item: String) -> Self {
        Self { item: self.item.or(Some(item)), ..self }
    }

    /// Builds a path such as "item 3, event 7" from the inside out.
    pub(super) fn within(mut self, kind: &str, index: usize) -> Self {
        let inner = self.item.take().map_or(String::new(), |inner| format!(", {inner}"));
        self.at_item(format!("{kind} {}{inner}", index + 1))
    }

    fn place(&self) -> String {
        let line = self.line.map(|line| format!("line {line}"));
        let parts: Vec<&str> = [&self.file, &line, &self.item].into_iter().flatten().map(String::as_str).collect();
        if parts.is_empty() { String::new() } else { parts.join(", ") + ": " }
    }
}

impl From<io::Error> for InputError {
    fn from(error: io::Error) -> Self {
        Self::new(error.to_string())
    }
}

macro_rules! error {
    ($($format:tt)*) => { $crate::input::InputError::new(format!($($format)*)) };
}
macro_rules! bail {
    ($($format:tt)*) => { return Err($crate::input::error::error!($($format)*)) };
}
pub(super) use {bail, error};

/// The user's text, made short and safe for a terminal.
pub(super) fn quoted(text: &str) -> String {
    match text.char_indices().nth(60) {
        Some((end, _)) => format!("{:?}...", &text[..end]),
        None => format!("{text:?}"),
    }
}

pub(super) fn listed(names: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let mut names = names.into_iter();
    let first: Vec<String> = names.by_ref().take(12).map(|name| quoted(name.as_ref())).collect();
    first.join(", ") + if names.next().is_some() { ", ..." } else { "" }
}
