//! Splits lines into cells.

use std::ops::Range;

use csv_core::ReadRecordResult;

use super::{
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
    quoted: csv_core::Reader,
    text: String,
    cells: Vec<Range<usize>>,
    ends: Vec<usize>,
}

impl Row {
    fn new(separator: u8, kind: String) -> Self {
        let quoted = csv_core::ReaderBuilder::new().delimiter(separator).build();
        Self { separator, kind, quoted, text: String::new(), cells: vec![], ends: vec![0; limits::COLUMNS] }
    }

    /// For a single column. UTF-8 has no such byte.
    pub fn whole_lines() -> Self {
        Self::new(0xff, "one-column".into())
    }

    /// Takes the separator that splits the most lines of `sample`, and returns their usual number of cells too.
    pub fn detect(sample: &[&str]) -> Option<(Self, usize)> {
        let scored = SEPARATORS.into_iter().rev().filter_map(|(separator, separator_name)| {
            let mut row = Self::new(separator, format!("{separator_name}-separated"));
            let lines = sample.iter().filter(|line| !line.trim().is_empty() && comment(line).is_none());
            let widths: Vec<usize> = lines.map(|line| row.cells_of(line).len()).filter(|&width| width > 1).collect();
            let count = |width: usize| widths.iter().filter(|&&other| other == width).count();
            let width = widths.iter().copied().rev().max_by_key(|&width| count(width))?;
            // Titles and dates have spaces in them, so spaces must do much better than a real separator.
            Some((if separator == b' ' { count(width) } else { 2 * widths.len() }, row, width))
        });
        scored.max_by_key(|(score, ..)| *score).map(|(_, row, width)| (row, width))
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
        let mut whole = true;
        if continued || line.contains('"') {
            whole = self.split_quoted(line)?;
        } else {
            self.text.push_str(line);
            let mut start = 0;
            for (at, byte) in line.bytes().chain([self.separator]).enumerate() {
                if byte == self.separator || spaces && byte == b'\t' {
                    if at > start || !spaces {
                        self.cells.push(start..at);
                    }
                    if self.cells.len() > limits::COLUMNS {
                        return too_wide();
                    }
                    start = at + 1;
                }
            }
        }
        if spaces && whole {
            self.cells.retain(|cell| !cell.is_empty());
        }
        Ok(whole)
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

fn too_wide() -> Result<bool> {
    bail!("the row has more than {} cells, which is the limit", limits::COLUMNS)
}
