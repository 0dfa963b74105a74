//! Splits lines into cells.

use std::{borrow::Cow, ops::Range};

use csv_core::ReadRecordResult;

use super::{
    dates::is_time_of_day,
    error::{Result, bail},
    limits,
    lines::{Lines, comment},
};

/// In order of preference. A space stands for any run of spaces and tabs.
const SEPARATORS: [(u8, &str); 5] =
    [(b'\t', "tab"), (b';', "semicolon"), (b',', "comma"), (b'|', "bar"), (b' ', "space")];

/// The cells of one row, reused for the next.
pub struct Row {
    pub separator: u8,
    /// Such as "comma-separated".
    pub kind: String,
    /// Between spaces: a date and its time of day make one cell.
    pub joins_dates: bool,
    /// Between spaces: what follows this many cells is free text, whose quotes need not be closed.
    pub free_after: Option<usize>,
    quoted: csv_core::Reader,
    text: String,
    cells: Vec<Range<usize>>,
    ends: Vec<usize>,
}

impl Row {
    fn new(separator: u8, kind: String) -> Self {
        let quoted = csv_core::ReaderBuilder::new().delimiter(separator).build();
        let (text, cells, ends) = (String::new(), vec![], vec![0; limits::COLUMNS]);
        Self { separator, kind, joins_dates: false, free_after: None, quoted, text, cells, ends }
    }

    pub fn words() -> Self {
        Self::new(b' ', "space-separated".into())
    }

    /// For a single column. UTF-8 has no such byte.
    pub fn whole_lines() -> Self {
        Self::new(0xff, "one-column".into())
    }

    /// Takes the separator that splits the most lines of `sample`, and returns their usual number of cells too.
    pub fn detect(sample: &[&str]) -> Option<(Self, usize)> {
        Self::detect_among(sample, None)
    }

    pub fn detect_among(sample: &[&str], only: Option<u8>) -> Option<(Self, usize)> {
        let allowed = SEPARATORS.into_iter().rev().filter(|(separator, _)| only.is_none_or(|only| only == *separator));
        let scored = allowed.filter_map(|(separator, separator_name)| {
            let mut row = Self::new(separator, format!("{separator_name}-separated"));
            // A row counts once for each of its lines, since another separator may split any of them.
            let mut widths = vec![];
            for (at, cells, lines) in row.rows_of(sample) {
                if cells.len() > 1 && !sample[at].trim().is_empty() && comment(sample[at]).is_none() {
                    widths.extend(std::iter::repeat_n(cells.len(), lines));
                }
            }
            let count = |width: usize| widths.iter().filter(|&&other| other == width).count();
            let width = widths.iter().copied().rev().max_by_key(|&width| count(width))?;
            // Titles and dates have spaces in them, so spaces must do much better than a real separator.
            Some((if separator == b' ' { count(width) } else { 2 * widths.len() }, row, width))
        });
        scored.max_by_key(|(score, ..)| *score).map(|(_, row, width)| (row, width))
    }

    /// Each row's first line, its cells, and how many lines it has. A line whose quote is stray has no cells.
    pub fn rows_of(&mut self, sample: &[&str]) -> Vec<(usize, Vec<String>, usize)> {
        let (mut rows, mut at, mut may_span) = (vec![], 0, true);
        while at < sample.len() {
            let (mut cells, mut lines) = (self.cells_of(sample[at]), 1);
            if cells.is_empty() && may_span && sample[at].contains('"') && comment(sample[at]).is_none() {
                let end = (at..sample.len()).position(|next| self.split(sample[next], next > at).unwrap_or(true));
                match end.filter(|_| self.len() > 1) {
                    Some(end) => (cells, lines) = (self.iter().map(str::to_owned).collect(), end + 1),
                    None => may_span = false,
                }
                self.quoted.reset();
            }
            rows.push((at, cells, lines));
            at += lines;
        }
        rows
    }

    /// The cells of a line taken alone, or none if it is not a whole row.
    pub fn cells_of(&mut self, line: &str) -> Vec<String> {
        self.quoted.reset();
        let whole = self.split(line, false).unwrap_or(false);
        self.quoted.reset();
        if whole { self.iter().map(str::to_owned).collect() } else { vec![] }
    }

    /// Reads the next row, and returns the line it starts on.
    pub fn read(&mut self, lines: &mut Lines) -> Result<Option<u64>> {
        if !lines.advance()? {
            return Ok(None);
        }
        let first = lines.number;
        let mut split_lines = || {
            while !self.split(&lines.text, lines.number > first)? {
                if self.text.len() > limits::LINE_BYTES || !lines.advance()? {
                    bail!("a quote is never closed, so the file is cut off or the quote should be doubled");
                }
            }
            Ok(Some(first))
        };
        split_lines().map_err(|error| error.at_line(first))
    }

    pub fn len(&self) -> usize {
        self.cells.len()
    }

    /// Empty past the row's end.
    pub fn get(&self, column: usize) -> &str {
        let cell = self.cells.get(column).and_then(|cell| self.text.get(cell.clone())).unwrap_or("");
        // A quote that follows a space is not a quote to the CSV parser.
        let padded = cell.strip_prefix(" \"").and_then(|cell| cell.trim_end().strip_suffix('"'));
        padded.unwrap_or(cell).trim()
    }

    pub fn iter(&self) -> impl Iterator<Item = &str> {
        (0..self.len()).map(|column| self.get(column))
    }

    pub fn is_blank(&self) -> bool {
        self.iter().all(str::is_empty)
    }

    /// Returns false if a quoted cell goes on in the next line.
    fn split(&mut self, line: &str, continued: bool) -> Result<bool> {
        if !continued {
            self.text.clear();
            self.cells.clear();
        }
        let spaces = self.separator == b' ';
        let words = self.free_after.unwrap_or(usize::MAX);
        let mut whole = true;
        if continued || line.find('"').is_some_and(|quote| !is_past(&line[..quote], words)) {
            whole = self.split_quoted(&doubled_quotes(line, self.separator))?;
        } else {
            self.text.push_str(line);
            let mut start = 0;
            for (at, byte) in line.bytes().chain([self.separator]).enumerate() {
                if byte == self.separator || spaces && byte == b'\t' {
                    if at > start || !spaces {
                        self.cells.push(start..at);
                    }
                    if self.cells.len() == words {
                        break;
                    } else if self.cells.len() > limits::COLUMNS {
                        return too_wide();
                    }
                    start = at + 1;
                }
            }
        }
        if spaces && whole {
            self.cells.retain(|cell| !cell.is_empty());
            if self.joins_dates {
                self.join_dates();
            }
        }
        Ok(whole)
    }

    fn join_dates(&mut self) {
        let is_date =
            |cell: &str| cell.starts_with(|c: char| c.is_ascii_digit()) && cell.matches(['-', '/', '.']).count() == 2;
        for at in (1..self.len()).rev() {
            if is_time_of_day(self.get(at)) && is_date(self.get(at - 1)) && !self.get(at - 1).contains(' ') {
                let (start, joined) = (self.text.len(), [self.get(at - 1), self.get(at)].join(" "));
                self.text.push_str(&joined);
                self.cells[at - 1] = start..self.text.len();
                self.cells.remove(at);
            }
        }
    }

    fn split_quoted(&mut self, line: &str) -> Result<bool> {
        let mut text = std::mem::take(&mut self.text).into_bytes();
        let (mut length, mut whole) = (text.len(), false);
        text.resize(length + line.len() + 2, 0);
        // Empty input would mean the end of the file.
        for input in [line, "\n"].into_iter().filter(|input| !input.is_empty()) {
            let ends = &mut self.ends[self.cells.len()..];
            let (result, _, written, ended) = self.quoted.read_record(input.as_bytes(), &mut text[length..], ends);
            for &end in &ends[..ended] {
                self.cells.push(self.cells.last().map_or(0, |cell| cell.end)..end);
            }
            if result == ReadRecordResult::OutputEndsFull {
                return too_wide();
            }
            (length, whole) = (length + written, result == ReadRecordResult::Record);
        }
        text.truncate(length);
        self.text = String::from_utf8(text).unwrap_or_default();
        Ok(whole)
    }
}

/// Whether `start` holds so many whole words.
fn is_past(start: &str, words: usize) -> bool {
    let ended = start.split_inclusive([' ', '\t']).filter(|word| word.len() > 1 && word.ends_with([' ', '\t']));
    words <= start.len() && ended.count() >= words
}

/// R and web servers write a quote within quotes as `\"`. In CSV, no text could follow that in its cell.
fn doubled_quotes(line: &str, separator: u8) -> Cow<'_, str> {
    let bytes = line.as_bytes();
    let is_escape = |at: usize| matches!(bytes[at + 1..], [b'"', next, ..] if ![b'"', b' ', separator].contains(&next));
    let has_quoted_cell = || line.starts_with('"') || bytes.windows(2).any(|pair| pair == [separator, b'"']);
    match memchr::memchr_iter(b'\\', bytes).any(is_escape) && has_quoted_cell() {
        true => line.replace("\\\"", "\"\"").into(),
        false => line.into(),
    }
}

fn too_wide() -> Result<bool> {
    bail!("the row has more than {} cells, which is the limit", limits::COLUMNS)
}
